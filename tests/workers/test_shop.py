import os
import signal

import pytest
import redis

from testbed.shop import LiveShop, order_body


@pytest.mark.slow
def test_the_shops_api_accepts_orders_while_redis_is_frozen(tmp_path):
    with LiveShop(tmp_path, "--servers") as shop:
        shop.stock({"mug": 5})
        with redis.Redis.from_url(shop.setting("REDIS_URL")) as client:
            pid = client.info()["process_id"]
        os.kill(pid, signal.SIGSTOP)
        try:
            orders = [shop.place(order_body({"mug": 1})) for _ in range(3)]
            assert shop.call("GET", "/healthz")["broker"] is False
        finally:
            os.kill(pid, signal.SIGCONT)
        assert [shop.ended(order)["status"] for order in orders] == ["confirmed"] * 3
        assert shop.available()["mug"] == 2
