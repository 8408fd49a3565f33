"""A payment that needs the customer, with real workers and Stripe's stand-in."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from testbed.shop import LiveShop, eventually, order_body
from tests.shop.providers.standins.stripe import Stripe

pytestmark = pytest.mark.servers


def test_webhooks_and_the_worker_reporting_one_payment_at_once_make_one_transition(tmp_path):
    with Stripe() as stripe:
        env = {
            "STRIPE_API_BASE": stripe.url,
            "STRIPE_API_KEY": stripe.key,
            "STRIPE_WEBHOOK_SECRET": stripe.webhook_secret,
        }
        with LiveShop(tmp_path, "--servers", PAYMENT_PROVIDER="stripe", **env) as shop:
            stripe.webhook_url = f"{shop.url}/webhooks/stripe"
            # The first ten are paid at once, so their webhooks race the worker that is still charging.
            cards = ["pm_card_visa"] * 10 + ["pm_card_threeDSecure2Required"] * 5
            orders = [shop.place(order_body({"MUG": 1}, card)) for card in cards]
            for order in orders[10:]:
                action = eventually(lambda order=order: shop.get(order)["next_action"])
                stripe.finish(action["client_secret"].partition("_secret")[0])
                with ThreadPoolExecutor(8) as pool:
                    list(pool.map(stripe.deliver, [stripe.events[-1]] * 8))

            assert {shop.ended(order)["status"] for order in orders} == {"confirmed"}
            assert stripe.counts["webhooks accepted"] >= 40
            assert stripe.kept() == {order["id"]: 850 for order in orders}
            with psycopg.connect(shop.setting("DATABASE_URL")) as database:
                repeats = (
                    "SELECT 1 FROM saga_history WHERE event = 'succeeded' GROUP BY saga_id, step HAVING count(*) > 1"
                )
                assert database.execute(repeats).fetchall() == []
                confirmations = "SELECT count(*) FROM saga_outbox WHERE type = 'OrderConfirmed'"
                assert database.execute(confirmations).fetchone() == (len(orders),)
            shop.assert_books_agree()
