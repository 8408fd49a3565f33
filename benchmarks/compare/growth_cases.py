"""One case of the growth benchmark, on real workers. Each returns its findings in words."""

import json
import statistics
import sys
import time

from benchmarks.compare.measure import Run

run = Run()

from django.db import transaction  # noqa: E402

from benchmarks.compare import shapes  # noqa: E402
from sagas.events import publish  # noqa: E402
from sagas.events.relay import relay_leftovers  # noqa: E402
from sagas.recovery import sweep  # noqa: E402

NEW_ID = "gen_random_uuid()"
OLD_ID = "(lpad(to_hex(n), 12, '0') || right(replace(gen_random_uuid()::text, '-', ''), 20))::uuid"  # in order of age


def clone(table, where, count, **changed):
    """Copy rows `count` times in SQL. `n` numbers the copies."""
    names = [column.name for column in run.db.execute(f"SELECT * FROM {table} LIMIT 0").description]
    names = [name for name in names if changed.get(name, name)]
    picked = ", ".join(changed.get(name, name) for name in names)
    source = f"generate_series(1, {count}) n, (SELECT * FROM {table} WHERE {where}) original"
    run.db.execute(f"INSERT INTO {table} ({', '.join(names)}) SELECT {picked} FROM {source}")
    run.db.execute(f"VACUUM ANALYZE {table}")
    run.db.execute("CHECKPOINT")


def seconds(
    begin, done=lambda: not run.db.execute("SELECT 1 FROM saga_instance WHERE state = 'STARTED' LIMIT 1").rowcount
):
    began = time.perf_counter()
    begin()
    while not done():
        time.sleep(0.005)
    return time.perf_counter() - began


def tenfold(what, small, begin, rounds=3):
    times = [statistics.median(seconds(lambda n=n: begin(n)) for _ in range(rounds)) for n in (small, small * 10)]
    return f"{small:,} {what}: {times[0]:.2f} s. {small * 10:,}: {times[1]:.2f} s. Ratio {times[1] / times[0]:.1f}."


def steps():
    return tenfold("steps", 100, lambda n: shapes.LENGTHS[n].start({"number": 0}))


def locks():
    def line_up(waiters):
        with transaction.atomic():
            for _ in range(waiters):
                shapes.one_step.start({"number": 0}, lock=["one"])

    return tenfold("waiters on one lock", 100, line_up, rounds=1)


def children():
    return tenfold("children", 1000, lambda n: shapes.family.start({"children": n}), rounds=1)


def sleepers():
    def sweep_ms():
        return statistics.median(seconds(sweep.sweep, lambda: True) for _ in range(200)) * 1000

    before = sweep_ms()
    clone("saga_instance", f"id = '{shapes.sleeper.start().id}'", 100_000, id=NEW_ID)
    return f"A sweep with nothing due: {before:.2f} ms. With 100,000 sleeping sagas: {sweep_ms():.2f} ms."


def events():
    def measure():
        for _ in range(200):
            with transaction.atomic():
                publish("Ping", time.time(), correlation="ping")
            time.sleep(0.02)
        latency = statistics.median(shapes.heard()[-150:]) / 1000
        relay = statistics.median(seconds(lambda: relay_leftovers(time.time()), lambda: True) for _ in range(99))
        return f"from publish to subscriber {latency:.1f} ms, the sweep's relay {relay * 1000:.2f} ms"

    before = measure()
    clone("saga_outbox", "relayed LIMIT 1", 1_000_000, id=OLD_ID, aggregateid="n::text")
    return f"Events: {before}. With a million in the outbox: {measure()}."


def stored():
    def rate():
        return statistics.median(run.throughput(2000)["per_second"] for _ in range(3))

    before = rate()
    (one,) = run.db.execute("SELECT id FROM saga_instance WHERE state = 'COMPLETED' LIMIT 1").fetchone()
    clone("saga_instance", f"id = '{one}'", 1_000_000, id=OLD_ID, key="n::text")
    clone("saga_history", f"saga_id = '{one}'", 1_000_000, id=None, saga_id=OLD_ID)
    after = rate()
    return f"Sagas/s: {before:.0f}. With a million ended sagas stored: {after:.0f}. Ratio {after / before:.2f}."


def queued():
    """The workers are paused while 100,000 sagas are started, and then drain them with no caller beside them."""
    processes = run.family(run.processes)
    for process in processes:
        process.suspend()
    base = run.expected
    run.start(100_000)
    for process in processes:
        process.resume()
    rates, memory = [], []
    for tenth in range(1, 11):
        goal = base + (run.expected - base) * tenth // 10
        rates.append(10_000 / seconds(lambda: None, lambda goal=goal: time.sleep(0.1) or run.effects() >= goal))
        # Not PSS, which steps up once as each child's first full garbage collection unshares its parent's pages.
        memory.append(run.memory("rss"))
    run.drain()
    run.check_effects()
    return (
        f"Sagas/s with 100,000 queued: {rates[0]:.0f}. With the last 10,000: {rates[-1]:.0f}. "
        f"Ratio {rates[0] / rates[-1]:.2f}. Workers' resident memory after 10,000: {memory[0]:.0f} MB. "
        f"After 100,000: {memory[-1]:.0f} MB."
    )


with run.workers():
    run.warm_up()
    print(json.dumps(globals()[sys.argv[1]]()))
