"""Removes each of the engine's guards in turn, in a copy of the project, and shows that a test then fails.

python -m benchmarks.guards [guard ...]
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parent.parent
PROPERTIES = "engine --sqlite -- tests/engine/test_properties.py"


class Guard(NamedTuple):
    file: str
    code: str
    without: str
    tests: str


GUARDS = {
    "token": Guard("core/state.py", " and call.token == token:", ":", PROPERTIES),
    "claim": Guard("core/decide.py", " or call.phase is not Phase.QUEUED or", " or", PROPERTIES),
    "unknown-outcome": Guard("core/flow.py", "call.unknown += 1", "pass", PROPERTIES),
    "late-effect": Guard("core/decide.py", "p.owed.append((at, p.next_serial()))", "pass", PROPERTIES),
    "pivot": Guard("core/decide.py", "p.committed = p.committed or node.pivot", "pass", PROPERTIES),
    "closing": Guard("core/flow.py", "    if call.loose:\n", "    if False:\n", PROPERTIES),
    "barrier": Guard(
        "engine/barrier.py",
        "if not db.execute(connections[alias], UPSERT, [_key(attempt), result, attempt.call.attempt]):",
        "if False:",
        "engine --sqlite -- tests/engine/behaviour/test_failing.py",
    ),
    "version": Guard(
        "engine/store.py",
        "id = %s AND version = %s",
        "id = %s AND version >= %s",
        "workers --postgres -- tests/workers/test_crowds.py -k join_once",
    ),
    "fence": Guard(
        "engine/apply.py",
        "db.evict(alias, token)",
        "pass",
        "workers --postgres -- tests/workers/test_promises.py -k row_locks",
    ),
    "marker": Guard(
        "engine/sweep.py",
        "mark.drained_to - GRACE for",
        "now - GRACE for",
        "workers --postgres -- tests/workers -k backlog",
    ),
}


def failing_test(guard):
    """The first test that fails without the guard and passes with it, or None."""
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(ROOT, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*", "__pycache__"))
        path = Path(folder, "sagas", guard.file)
        source = path.read_text()
        if source.count(guard.code) != 1:
            sys.exit(f"{guard.file} no longer has exactly one {guard.code!r}.")
        path.write_text(source.replace(guard.code, guard.without))
        output = run_tests(folder, *guard.tests.split(), "-x", "-rf").stdout
        test = next((line.split()[1] for line in output.splitlines() if line.startswith("FAILED tests/")), None)
        path.write_text(source)
        return test if test and run_tests(folder, *guard.tests.split()[:3], test).returncode == 0 else None


def run_tests(folder, *arguments):
    return subprocess.run([sys.executable, "-m", "tests", *arguments], cwd=folder, capture_output=True, text=True)


if __name__ == "__main__":
    unnoticed = 0
    for name in sys.argv[1:] or GUARDS:
        test = failing_test(GUARDS[name])
        unnoticed += not test
        print(f"{name}: {test or 'NO TEST FAILED'}", flush=True)
    sys.exit(bool(unnoticed))
