"""Run the suites: python -m tests [engine|shop ...] [--sqlite|--postgres] [-- pytest arguments]"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from xml.etree import ElementTree

from sagaproject.servers import NotInstalled, Postgres, Redis, require_programs

ROOT = Path(__file__).parent.parent
SUITES = sorted(path.parent.name for path in ROOT.glob("tests/*/settings.py"))


def run(suite, database, arguments, *, alone):
    """Run one suite on one database, and return how many tests passed and failed."""
    env = {name: value for name, value in os.environ.items() if name not in ("TEST_DATABASE_URL", "TEST_REDIS_URL")}
    env["DJANGO_SETTINGS_MODULE"] = f"tests.{suite}.settings"
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tests-")))
        if database == "postgres":
            # No test cuts the machine's power, so none can tell that fsync is off.
            postgres = Postgres(folder / "postgres", options={"fsync": "off", "max_connections": 300})
            env["TEST_DATABASE_URL"] = stack.enter_context(postgres).url
            env["TEST_REDIS_URL"] = stack.enter_context(Redis(folder / "redis")).url
        report = folder / "report.xml"
        paths = [] if any(argument.startswith("tests/") for argument in arguments) else [f"tests/{suite}"]
        command = [sys.executable, "-m", "pytest", "-q", f"--junitxml={report}", *paths, *arguments]
        output = {} if alone else {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        done = subprocess.run(command, cwd=ROOT, env=env, **output)
        if not alone:
            print(f"== {suite} on {database} ==\n{done.stdout}", flush=True)
        cases = list(ElementTree.parse(report).iter("testcase")) if report.exists() else []
    outcomes = [{child.tag for child in case} & {"failure", "error", "skipped"} for case in cases]
    failures = {"failure", "error", "skipped"} if os.environ.get("CI") else {"failure", "error"}
    passed, failed = outcomes.count(set()), sum(bool(outcome & failures) for outcome in outcomes)
    return passed, failed or int(done.returncode != 0)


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
    return [asked] if asked else ["postgres", "sqlite"]


def main(argv):
    split = argv.index("--") if "--" in argv else len(argv)
    parser = argparse.ArgumentParser(prog="python -m tests", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="suite", help=f"any of {', '.join(SUITES)}; all by default")
    only = parser.add_mutually_exclusive_group()
    for database in ("sqlite", "postgres"):
        only.add_argument(f"--{database}", dest="database", action="store_const", const=database)
    given = parser.parse_args(argv[:split])
    if unknown := set(given.suites) - set(SUITES):
        parser.error(f"no suite named {', '.join(sorted(unknown))}; there are {', '.join(SUITES)}")
    runs = [(suite, database) for database in choose_databases(given.database) for suite in given.suites or SUITES]
    if ("workers", "sqlite") in runs:  # real workers need PostgreSQL, so this run would be empty
        runs.remove(("workers", "sqlite"))
        if not runs:
            parser.error("the workers suite needs PostgreSQL and Redis")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a timeout stops the servers too
    with ThreadPoolExecutor(2) as pool:
        counts = list(pool.map(lambda pair: run(*pair, argv[split + 1 :], alone=len(runs) == 1), runs))
    passed, failed = map(sum, zip(*counts, strict=True))
    print(f"{passed} passed, {failed} failed")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
