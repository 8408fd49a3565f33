"""The shop through HTTP, started with `up --servers`: python -m benchmarks.shop [--day FILE.csv]"""

import argparse
import csv
import random
import statistics
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import psycopg

from testbed.shop import LiveShop, order_body

CLIENTS = 8
BIG_BASKET = 1114


def real_day(path):
    """Read prices and baskets from a file in the format of the UCI Online Retail data set."""
    prices, baskets = {}, defaultdict(list)
    with open(path, encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            if int(row["Quantity"]) > 0 and row["InvoiceNo"].isdigit():
                prices.setdefault(row["StockCode"], f"{Decimal(row['UnitPrice']):.2f}")
                baskets[row["InvoiceNo"]].append((row["StockCode"], int(row["Quantity"])))
    return prices, list(baskets.values())


def generated_day(orders):
    """Mostly small baskets with a long tail, and a few products that are in many of them."""
    rng = random.Random(0)
    prices = {f"P{number}": f"{rng.randint(20, 1500) / 100:.2f}" for number in range(1400)}
    weights = [1 / (rank + 10) for rank in range(len(prices))]
    sizes = [min(600, 1 + int(rng.lognormvariate(2.3, 1.2))) for _ in range(orders)]
    return prices, [[(sku, rng.randint(1, 24)) for sku in rng.choices(list(prices), weights, k=size)] for size in sizes]


def timed(function, *arguments):
    began = time.perf_counter()
    return function(*arguments), time.perf_counter() - began


def percentiles(seconds):
    cuts = statistics.quantiles(seconds, n=100, method="inclusive")
    return f"{cuts[49] * 1000:.0f} / {cuts[98] * 1000:.0f}"


def measure(shop, name, baskets, confirmed, clients=CLIENTS):
    """Place the baskets, wait until every order has ended, and print a row of the table."""
    with psycopg.connect(shop.setting("DATABASE_URL"), autocommit=True) as database:
        began = time.perf_counter()
        with ThreadPoolExecutor(clients) as pool:
            placed = list(pool.map(lambda basket: timed(shop.place, order_body(basket)), baskets))
        ids = [order["id"] for order, _ in placed]
        statuses = "SELECT status, count(*) FROM orders_order WHERE id = ANY(%s::uuid[]) GROUP BY status"
        while "processing" in (ended := dict(database.execute(statuses, [ids]))):
            assert time.perf_counter() - began < 1800, f"{name}: orders are stuck: {ended}"
            time.sleep(0.05)
        seconds = time.perf_counter() - began
        assert ended.get("confirmed") == confirmed, f"{name}: {ended}"
        # Leave the next workload a quiet shop: mails are still on their way.
        while database.execute(
            "SELECT 1 FROM saga_instance WHERE state NOT IN ('COMPLETED', 'COMPENSATED')"
        ).fetchone():
            assert time.perf_counter() - began < 1800, f"{name}: sagas are stuck"
            time.sleep(0.1)
    answers = percentiles([seconds for _, seconds in placed])
    print(f"| {name} | {len(baskets)} | {clients} | {len(baskets) / seconds:.1f} | {answers} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--day", help="a day's invoices, as in the UCI Online Retail data set; else generated")
    parser.add_argument("--orders", type=int, default=500, help="the size of the flash sale and the generated day")
    parser.add_argument("--checkout", choices=["orchestrated", "choreographed"], default="orchestrated")
    given = parser.parse_args()
    if given.orders < 10:
        parser.error("--orders must be at least 10")
    prices, baskets = real_day(given.day) if given.day else generated_day(given.orders)
    demand = Counter()
    for basket in baskets:
        for sku, quantity in basket:
            demand[sku] += quantity
    big = [[(f"BIG{number}", 1) for number in range(BIG_BASKET)]] * max(2, given.orders // 10)

    with tempfile.TemporaryDirectory() as folder:
        shop, began = LiveShop(folder, "--servers", CHECKOUT=given.checkout), time.perf_counter()
        with shop:
            times = {"first start and a token": time.perf_counter() - began}
            catalogue = [{"sku": sku, "name": sku, "price": prices[sku], "available": demand[sku]} for sku in demand]
            shop.call("PUT", "/api/products", catalogue)
            shop.stock({sku: len(big) for sku, _ in big[0]} | {"SALE": given.orders // 2})
            print(
                "| Workload | Orders | Clients | Orders ended per second | POST p50 / p99, ms |\n|---|---|---|---|---|"
            )
            measure(shop, "A real day" if given.day else "A generated day", baskets, len(baskets))
            measure(shop, f"Baskets of {BIG_BASKET:,} lines", big, len(big), clients=2)
            measure(shop, "Flash sale, stock for half", [[("SALE", 1)]] * given.orders, given.orders // 2)
            times["audit"] = timed(shop.assert_books_agree)[1]
            for command in ("token someone", "sagas status"):
                done, times[command] = timed(shop.manage, *command.split())
                assert done.returncode == 0, done.stdout + done.stderr
        began = time.perf_counter()
        with shop:
            times["second start"] = time.perf_counter() - began
    print("\n| Command | Seconds |\n|---|---|")
    print(*(f"| {name} | {seconds:.1f} |" for name, seconds in times.items()), sep="\n")


if __name__ == "__main__":
    main()
