"""Runs one trial, in a process of its own because each has its own Django settings, and prints its figures."""

import json
import multiprocessing
import os
import random
import statistics
import subprocess
import time
from collections import Counter
from contextlib import contextmanager, suppress
from importlib import import_module

import django
import psutil
import psycopg

from benchmarks.compare.trials import Trial

PATIENCE = 900


class Run:
    def __init__(self):
        django.setup()
        self.trial = Trial.current()
        self.workload = self.trial.workload
        self.engine = import_module(f"benchmarks.compare.{self.trial.contender.module}")
        self.db = psycopg.connect(self.trial.database_url, autocommit=True)
        other = "_other" * (self.workload.atomic == "other")
        self.effects_db = psycopg.connect(self.trial.database_url + other, autocommit=True)
        self.started, self.expected, self.processes, self.helpers = 0, 0, [], []
        # Rows of words and numbers, which compress as real documents do.
        rng = random.Random(0)
        lines = range(self.workload.input_bytes // 75)
        self.filler = [
            {"sku": f"{rng.getrandbits(40):x}", "name": rng.randbytes(16).hex(), "quantity": n} for n in lines
        ]

    @contextmanager
    def workers(self):
        with open("workers.log", "a") as log:
            self.processes = [subprocess.Popen(command, stdout=log, stderr=log) for command in self.engine.workers()]
        try:
            yield
        finally:
            for process in self.family(self.processes):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            for process in self.processes:
                process.wait()

    @staticmethod
    def family(roots):
        parents = [psutil.Process(getattr(root, "pid", root)) for root in roots]
        return parents + [child for parent in parents for child in parent.children(recursive=True)]

    def add_callers(self):
        """Fork the other callers, for a contender that runs its sagas inside them."""

        def serve(jobs):
            while True:
                self._start(jobs.recv())

        for _ in range(getattr(self.engine, "CALLERS", 1) - 1):
            ours, theirs = multiprocessing.Pipe()
            multiprocessing.get_context("fork").Process(target=serve, args=(theirs,), daemon=True).start()
            self.helpers.append(ours)

    def _start(self, numbers):
        for number in numbers:
            self.engine.start({"number": number, "lines": self.filler})

    def start(self, count):
        numbers, ways = range(self.started, self.started + count), len(self.helpers) + 1
        self.started, self.expected = numbers.stop, self.expected + self.workload.effects(numbers)
        for share, helper in enumerate(self.helpers, 1):
            helper.send(numbers[share::ways])
        self._start(numbers[::ways])

    def effects(self):
        return self.effects_db.execute("SELECT last_value FROM compare_effect_id_seq").fetchone()[0]

    def drain(self):
        until = time.monotonic() + PATIENCE
        while self.effects() < self.expected or self.db.execute(self.engine.OPEN).fetchone()[0]:
            if time.monotonic() > until or any(process.poll() is not None for process in self.processes):
                raise SystemExit(f"The trial did not finish. The workers' log:\n{open('workers.log').read()[-3000:]}")  # noqa: SIM115
            time.sleep(0.02)

    def warm_up(self):
        """Until every worker is up, has connected and has prepared its statements."""
        until = None
        while not until or time.monotonic() < until:
            self.start(max(self.workload.sagas // 40, 2))
            self.drain()
            until = until or time.monotonic() + 1.5

    def cpu(self):
        postgres, redis = self.trial.server_pids
        totals = Counter()
        for name, roots in (("all", [os.getpid(), postgres, redis]), ("postgres", [postgres])):
            for process in self.family(roots):
                with suppress(psutil.NoSuchProcess):
                    totals[name] += sum(process.cpu_times()[:4])
        return totals

    def memory(self, kind="pss"):
        return sum(getattr(process.memory_full_info(), kind) for process in self.family(self.processes)) / 2**20

    def throughput(self, count):
        self.db.execute("SELECT pg_stat_statements_reset()")
        cpu, began = self.cpu(), time.perf_counter()
        self.start(count)
        self.drain()
        seconds, cpu = time.perf_counter() - began, self.cpu() - cpu
        counted = "SELECT sum(calls) FROM pg_stat_statements WHERE query NOT LIKE '%compare_effect_id_seq%'"
        return {
            "per_second": count / seconds,
            "cpu_ms": cpu["all"] / count * 1000,
            "postgres_ms": cpu["postgres"] / count * 1000,
            "statements": int(self.db.execute(counted).fetchone()[0]) / count,
            "memory_mb": self.memory(),
        }

    def latency(self):
        """From calling start until the final state is committed, one saga at a time. A trigger tells of that commit."""
        if ends := self.engine.ENDS:
            self.db.execute(f"""
                CREATE FUNCTION ended() RETURNS trigger AS 'BEGIN NOTIFY ended; RETURN NULL; END' LANGUAGE plpgsql;
                CREATE TRIGGER ended AFTER UPDATE ON {ends[0]} FOR EACH ROW WHEN ({ends[1]}) EXECUTE FUNCTION ended();
                LISTEN ended""")
        samples, rng = [], random.Random(0)
        for _ in range(self.trial.latency_samples):
            time.sleep(rng.uniform(0.002, 0.012))  # out of step with any polling
            began = time.perf_counter()
            self.start(1)
            if ends and not list(self.db.notifies(timeout=PATIENCE, stop_after=1)):
                raise SystemExit("A saga did not end.")
            samples.append((time.perf_counter() - began) * 1000)
        return {
            "p50_ms": statistics.median(samples),
            "p99_ms": statistics.quantiles(samples, n=100, method="inclusive")[-1],
        }

    def check_effects(self):
        rows = self.effects_db.execute("SELECT saga, array_agg(step ORDER BY id) FROM compare_effect GROUP BY saga")
        found, steps = dict(rows), list(range(1, self.workload.steps + 1))
        undone = steps[:-1] + [-step for step in reversed(steps[:-1])]
        if found != {number: undone if self.workload.fails(number) else steps for number in range(self.started)}:
            raise SystemExit("The effects are not what the workload should have left.")


def main():
    run = Run()
    run.add_callers()
    with run.workers():
        run.warm_up()
        figures = run.throughput(run.workload.sagas)
        if run.trial.latency_samples:
            figures |= run.latency()
    run.check_effects()
    print(json.dumps(figures), flush=True)
    for helper in multiprocessing.active_children():
        helper.kill()
    os._exit(0)  # DBOS keeps threads of its own


if __name__ == "__main__":
    main()
