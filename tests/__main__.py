"""Run the suites: python -m tests [engine|shop ...] [--sqlite|--postgres] [--main|--rest] [-- pytest arguments]"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import pytest

from sagaproject.servers import NotInstalled, Postgres, Redis, require_programs

ROOT = Path(__file__).parent.parent
DATABASES = ("postgres", "sqlite")


class Run(NamedTuple):
    """One pytest process."""

    suite: str
    database: str | None = None  # with none, Django is not set up

    def __str__(self):
        return f"{self.suite} on {self.database}" if self.database else self.suite


# A suite is a folder with a settings.py, and runs on each database. Real workers need PostgreSQL, and they start first
# because they take longest. The benchmarks keep the tests of their own code beside it.
DJANGO_SUITES = sorted(path.parent.name for path in ROOT.glob("tests/*/settings.py"))
RUNS = [
    Run("workers", "postgres"),
    *(Run(suite, database) for database in DATABASES for suite in DJANGO_SUITES if suite != "workers"),
    Run("benchmarks"),
]
SUITES = sorted({run.suite for run in RUNS})

# The main suite is these runs, without their tests that are marked `slow`.
MAIN_RUNS = [Run("workers", "postgres"), Run("engine", "sqlite"), Run("shop", "sqlite")]

RUNS_AT_ONCE = 3  # one for each of two cores, and the workers suite, which mostly waits
CLUSTERS_AT_ONCE = 8  # in the workers suite


def pytest_arguments(run, part, given):
    """The given arguments come last, so that they override ours."""
    arguments = ["-q"]
    if not any(argument.startswith(("tests/", "benchmarks/")) for argument in given):
        arguments.append("benchmarks" if run.suite == "benchmarks" else f"tests/{run.suite}")
    if part and run in MAIN_RUNS:
        arguments += ["-m", "not slow" if part == "main" else "slow"]
    if run.suite == "workers":
        arguments += [f"--numprocesses={CLUSTERS_AT_ONCE}", "--dist=loadgroup", "--no-loadscope-reorder"]
    return [*arguments, *given]


def execute(run, part, given, *, alone):
    """Return how many tests passed and failed."""
    ours = ("DJANGO_SETTINGS_MODULE", "TEST_DATABASE_URL", "TEST_REDIS_URL")
    env = {name: value for name, value in os.environ.items() if name not in ours}
    if run.database:
        env["DJANGO_SETTINGS_MODULE"] = f"tests.{run.suite}.settings"
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tests-")))
        if run.database == "postgres":
            # No test cuts the machine's power, so none can tell that fsync is off.
            postgres = Postgres(folder / "postgres", options={"fsync": "off", "max_connections": 300})
            env["TEST_DATABASE_URL"] = stack.enter_context(postgres).url
            env["TEST_REDIS_URL"] = stack.enter_context(Redis(folder / "redis")).url
        report = folder / "report.xml"
        command = [sys.executable, "-m", "pytest", f"--junitxml={report}", *pytest_arguments(run, part, given)]
        output = {} if alone else {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        done = subprocess.run(command, cwd=ROOT, env=env, **output)
        if not alone:
            print(f"== {run} ==\n{done.stdout}", flush=True)
        passed, failed = count_outcomes(report)
    has_no_slow_tests = part == "rest" and run in MAIN_RUNS and done.returncode == pytest.ExitCode.NO_TESTS_COLLECTED
    return passed, failed or int(done.returncode != 0 and not has_no_slow_tests)


def count_outcomes(report):
    cases = list(ElementTree.parse(report).iter("testcase")) if report.exists() else []
    outcomes = [{child.tag for child in case} & {"failure", "error", "skipped"} for case in cases]
    failures = {"failure", "error", "skipped"} if os.environ.get("CI") else {"failure", "error"}
    return outcomes.count(set()), sum(bool(outcome & failures) for outcome in outcomes)


def choose_databases(asked):
    if asked == "sqlite":
        return [asked]
    try:
        require_programs()
    except NotInstalled as error:
        if asked or os.environ.get("CI"):
            sys.exit(str(error))
        print(f"Running on SQLite only: the tests on PostgreSQL, Redis and real workers are left out.\n{error}\n")
        return ["sqlite"]
    return [asked] if asked else DATABASES


def make_parser():
    parser = argparse.ArgumentParser(prog="python -m tests", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="suite", help=f"any of {', '.join(SUITES)}; all by default")
    databases = parser.add_mutually_exclusive_group()
    for database in DATABASES:
        databases.add_argument(f"--{database}", dest="database", action="store_const", const=database)
    parts = parser.add_mutually_exclusive_group()
    parts.add_argument("--main", dest="part", action="store_const", const="main", help="only the main suite")
    parts.add_argument("--rest", dest="part", action="store_const", const="rest", help="all that --main leaves out")
    return parser


def main(argv):
    split = argv.index("--") if "--" in argv else len(argv)
    parser = make_parser()
    asked, for_pytest = parser.parse_args(argv[:split]), argv[split + 1 :]
    if unknown := set(asked.suites) - set(SUITES):
        parser.error(f"no suite named {', '.join(sorted(unknown))}; there are {', '.join(SUITES)}")
    suites, databases = asked.suites or SUITES, choose_databases(asked.database)
    candidates = MAIN_RUNS if asked.part == "main" else RUNS
    runs = [run for run in candidates if run.suite in suites and run.database in (*databases, None)]
    if not runs:
        parser.error(f"that leaves nothing to run; there are: {', '.join(map(str, candidates))}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a timeout stops the servers too
    with ThreadPoolExecutor(RUNS_AT_ONCE) as pool:
        counts = list(pool.map(lambda run: execute(run, asked.part, for_pytest, alone=len(runs) == 1), runs))
    passed, failed = map(sum, zip(*counts, strict=True))
    print(f"{passed} passed, {failed} failed")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
