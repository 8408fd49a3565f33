"""Removes each of the engine's guards in turn, in a copy of the project, and shows that a test then fails.

python -m benchmarks.guards [guard ...]
"""

import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parent.parent
PROPERTIES = "engine --sqlite -- tests/engine/test_properties.py"
DEPLOYS = "engine --sqlite -- tests/engine/behaviour/test_deploys.py"


class Guard(NamedTuple):
    file: str
    code: str
    without: str
    tests: str


GUARDS = {
    "token": Guard("core/progress.py", " and call.claim.token == token)", ")", PROPERTIES),
    "admission": Guard("core/claims.py", " and decision.plan.has_function(call.id.node, call.undo)", "", DEPLOYS),
    "claim": Guard("core/claims.py", "return call.phase in IN_A_QUEUE and ", "return ", PROPERTIES),
    "unknown-outcome": Guard("core/transitions.py", "call.unknown_attempts += 1", "pass", PROPERTIES),
    "late-effect": Guard(
        "core/reports.py",
        "progress.pending_compensations.append(PendingCompensation(call_id, progress.next_number()))",
        "pass",
        PROPERTIES,
    ),
    "pivot": Guard("core/claims.py", "decision.progress.past_pivot = True", "pass", PROPERTIES),
    "cleanup": Guard("core/transitions.py", "    if call.pending_cleanup:\n", "    if False:\n", PROPERTIES),
    "barrier": Guard(
        "execution/executor.py",
        "if not barriers.record_result(alias, key, attempt.number, report.result):",
        "if False:",
        "engine --sqlite -- tests/engine/behaviour/test_failing.py",
    ),
    "version": Guard(
        "storage/backends/postgresql.py",
        "saga.version = new.version",
        "saga.version >= new.version",
        "engine --postgres -- tests/engine/behaviour/test_store.py",
    ),
    "newer-format": Guard(
        "formats/__init__.py",
        "if format_version > CURRENT:",
        "if False:",
        "engine --sqlite -- tests/engine/behaviour/test_formats.py",
    ),
    "hung-transaction": Guard(
        "execution/apply.py",
        "backend_for(alias).terminate_session_of(claim.token)",
        "pass",
        "workers --postgres -- tests/workers/test_promises.py -n0 -k row_locks",
    ),
    "marker": Guard(
        "recovery/lost_messages.py",
        "drained_to - GRACE for",
        "runtime.current.now() - GRACE for",
        "workers --postgres -- tests/workers/test_deploys.py -n0 -k a_backlog_is_not_sent_again",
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
        test = next(
            (
                line.removeprefix("FAILED ").partition(" - ")[0]
                for line in output.splitlines()
                if line.startswith("FAILED tests/")
            ),
            None,
        )
        path.write_text(source)
        return test if test and run_tests(folder, *guard.tests.split()[:3], test).returncode == 0 else None


def run_tests(folder, *arguments):
    return subprocess.run([sys.executable, "-m", "tests", *arguments], cwd=folder, capture_output=True, text=True)


if __name__ == "__main__":
    names = sys.argv[1:] or list(GUARDS)
    with ThreadPoolExecutor(3) as pool:  # a test that waits in vain takes minutes, and no CPU
        tests = list(pool.map(failing_test, [GUARDS[name] for name in names]))
    for name, test in zip(names, tests, strict=True):
        print(f"{name}: {test or 'NO TEST FAILED'}")
    sys.exit(not all(tests))
