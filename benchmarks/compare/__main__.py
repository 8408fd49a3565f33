"""Compare this engine with DBOS and a textbook chain. Trials are interleaved; each figure is a median of rounds."""

import argparse
import json
import statistics
import sys
from dataclasses import replace

from benchmarks.compare.arena import arena
from benchmarks.compare.trials import CONTENDERS, WORKLOADS

COLUMNS = {
    "per_second": "Sagas/s",
    "p50_ms": "p50 ms",
    "p99_ms": "p99 ms",
    "cpu_ms": "CPU ms",
    "postgres_ms": "of it PostgreSQL",
    "statements": "Statements",
    "memory_mb": "Workers' MB",
}
RIVALS = ("dbos", "dbos-bulk")  # its best settings for latency, and for throughput
SLOW = ("dbos-once", "textbook", "no-hand-off")  # these get fewer sagas, to take about as long as the others


def contender(text):
    """A name, then any options for trying other settings: dbos,concurrency=8,poll=0.005"""
    name, *options = text.split(",")
    known, given = CONTENDERS[name], {key: json.loads(value) for key, value in (each.split("=") for each in options)}
    return replace(known, title=" ".join([known.title, *options]), options=known.options | given)


def compare(place, workload, names, rounds):
    figures = {name: [] for name in names}
    for _ in range(rounds):
        for name in names:
            sized = replace(workload, sagas=workload.sagas // 4) if name in SLOW else workload
            samples = 200 if workload is WORKLOADS["atomic"] and name != "dbos-bulk" else 20
            figures[name].append(place.run(sized, contender(name), samples))
    medians = {name: {key: statistics.median(run[key] for run in figures[name]) for key in COLUMNS} for name in names}
    print(f"\n| {workload.title} | {' | '.join(COLUMNS.values())} |\n|---{'|---:' * len(COLUMNS)}|")
    for name, row in medians.items():
        cells = (f"{value:,.0f}" if value >= 100 else f"{value:.1f}" for value in row.values())
        print(f"| {contender(name).title} | {' | '.join(cells)} |")
    for rival in (name for name in RIVALS if {"sagas", name} <= medians.keys()):
        speed, latency = (medians["sagas"][key] / medians[rival][key] for key in ("per_second", "p50_ms"))
        print(f"\nAgainst {contender(rival).title}: {speed:.2f}x the throughput, {latency:.2f}x the latency.")
    sys.stdout.flush()


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compare", description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--contenders", nargs="+", help=f"of {', '.join(CONTENDERS)}. {contender.__doc__}")
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    with arena() as place:
        for name in given.workloads:
            names = given.contenders or (list(CONTENDERS) if name == "atomic" else ["sagas", *RIVALS])
            compare(place, WORKLOADS[name], names, given.rounds)


main()
