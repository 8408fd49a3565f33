"""A shop started with `up`, as a user would start it, and a client for its API."""

import json
import os
import signal
import subprocess
import sys
import time
import uuid
from pathlib import Path

import requests

from sagaproject.servers import free_port

MANAGE = [sys.executable, str(Path(__file__).parents[1] / "manage.py")]
ADDRESS = {"name": "A Customer", "line1": "1 High Street", "city": "London", "postal_code": "N1 9GU", "country": "GB"}


def order_body(items, card="pm_card_visa", **address):
    """`items` is {sku: quantity}, or a list of such pairs."""
    lines = items.items() if isinstance(items, dict) else items
    return {
        "items": [{"sku": sku, "quantity": quantity} for sku, quantity in lines],
        "payment_method": card,
        "address": ADDRESS | address,
    }


def products(stock, price="2.50"):
    return [{"sku": sku, "name": f"Product {sku}", "price": price, "available": count} for sku, count in stock.items()]


def eventually(condition, patience=180):
    until = time.monotonic() + patience
    while not (result := condition()):
        assert time.monotonic() < until, "Gave up waiting."
        time.sleep(0.1)
    return result


class LiveShop:
    def __init__(self, folder, *flags, **env):
        self.folder, self.flags, self.port = Path(folder), flags, free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        inherited = {name: os.environ[name] for name in ("PATH", "HOME", "LANG", "TMPDIR") if name in os.environ}
        self.env = inherited | {"DATA_DIR": str(folder), "PORT": str(self.port)} | env
        self.token = None

    def __enter__(self):
        command = [*MANAGE, "up", *self.flags]
        self.up = subprocess.Popen(
            command, env=self.env, cwd="/", stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        try:
            self.banner = ""
            while "Ctrl-C" not in self.banner:
                line = self.up.stdout.readline()
                assert line, self.banner
                self.banner += line
            self.token = self.token or self.manage("token", "staff", "--staff").stdout.split()[-1]
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error):
        self.up.send_signal(signal.SIGINT)
        self.up.communicate(timeout=180)

    def manage(self, *arguments):
        return subprocess.run([*MANAGE, *arguments], env=self.env, capture_output=True, text=True, timeout=600)

    def setting(self, name):
        return json.loads((self.folder / "stack.json").read_text())[name]

    def pid(self, name):
        return int((self.folder / f"{name}.pid").read_text())

    def send(self, method, path, body=None, *, headers=None, **more):
        headers = {"Authorization": f"Bearer {self.token}", **(headers or {})}
        with requests.Session() as session:
            session.trust_env = False
            return session.request(method, self.url + path, json=body, headers=headers, timeout=120, **more)

    def call(self, *request, expect=200, **more):
        answer = self.send(*request, **more)
        assert answer.status_code == expect, answer.text
        return answer.json()

    def stock(self, stock, price="2.50"):
        self.call("PUT", "/api/products", products(stock, price))

    def available(self):
        return {item["sku"]: item["available"] for item in self.call("GET", "/api/products?limit=1000")["items"]}

    def place(self, body, key=None):
        return self.call("POST", "/api/orders", body, expect=202, headers={"Idempotency-Key": key or uuid.uuid4().hex})

    def get(self, order):
        return self.call("GET", f"/api/orders/{order['id']}")

    def ended(self, order):
        return eventually(lambda: (now := self.get(order))["status"] != "processing" and now)

    def assert_books_agree(self):
        audit = self.manage("audit")
        assert audit.returncode == 0, audit.stdout + audit.stderr
