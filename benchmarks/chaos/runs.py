"""Run sagas through faults on real servers and workers, and judge them by their effects."""

import argparse
import multiprocessing
import shutil
import signal
import sys
import tempfile
import traceback
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.chaos import report
from benchmarks.chaos.faults import Broker, Faults
from benchmarks.chaos.stack import Stack
from benchmarks.chaos.trial import Result, Trial, load
from sagaproject.servers import NotInstalled, require_programs

# Each subject's class, and its share of the sagas.
SUBJECTS = {
    "engine": ("engine.Engine", 88),
    "orchestrated": ("shop.Shop", 6),
    "choreographed": ("shop.Shop", 6),
    "textbook": ("textbook.Textbook", 6),
}
CONTROL = "textbook"  # run beside the others, and expected to go wrong


def run_trial(name: str, seed: int, jobs: int, faults: int, hand_off: str, folder: Path) -> Result:
    shop = SUBJECTS[name][0] == "shop.Shop"
    with Stack(folder) as stack:
        stack.serve()
        stack.configure(**stack.urls(), HAND_OFF=hand_off, OWN_QUEUES="travel", **({"CHECKOUT": name} if shop else {}))
        subject = load(SUBJECTS[name][0], f"{seed} {name}", jobs)
        broker = Broker(stack.redis.url, ["celery", "travel", "billing"])
        subject.start(0)
        broker.remember()  # before any worker can take it, so there is always a message to duplicate
        for worker in ("worker1", "worker2"):
            stack.worker(worker, ["celery", "travel"] if name == "engine" else ["celery"], children=3)
        stack.worker("sweeper", ["sweep"], children=1)
        if name == "engine":
            stack.worker("billing", ["billing"], children=1)
        stack.beat()
        return Trial(stack, subject, broker).run(jobs, Faults(stack, broker, f"{seed} {name} faults").draw(faults))


def apart(trial: Callable[..., Result], *arguments: object) -> Result:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return trial(*arguments)
    except Exception as error:  # the parent has no Django, so it could not unpickle every error
        traceback.print_exc()
        raise RuntimeError(f"A trial broke down: {error!r}") from None


def run_seed(seed: int, given: argparse.Namespace, folder: Path) -> dict[str, Result]:
    """The subjects run side by side, each on its own servers, because each spends much of its time waiting."""
    names = list(dict.fromkeys(given.subjects))
    counted = [name for name in names if name != CONTROL] or names
    shares = sum(SUBJECTS[name][1] for name in counted)
    faults = -(-given.faults // len(counted))
    with ProcessPoolExecutor(len(names), multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        trials = {}
        for name in names:
            jobs = -(-given.sagas * SUBJECTS[name][1] // shares)
            trials[name] = pool.submit(
                apart, run_trial, name, seed, jobs, faults, given.hand_off, folder / f"{seed}-{name}"
            )
        try:
            return {f"{name}, seed {seed}": trial.result() for name, trial in trials.items()}
        except SystemExit:  # unlike Ctrl-C, SIGTERM reaches only this process
            for child in multiprocessing.active_children():
                child.terminate()
            raise


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.chaos", description=__doc__)
    parser.add_argument("--seed", type=int, nargs="+", default=[1, 2, 3], help="one run for each (default: 1 2 3)")
    parser.add_argument("--sagas", type=int, default=10_000, help="for each seed, besides the textbook's")
    parser.add_argument("--faults", type=int, default=210, help="for each seed, shared evenly among the subjects")
    parser.add_argument("--subjects", nargs="+", choices=SUBJECTS, default=list(SUBJECTS))
    parser.add_argument("--hand-off", choices=["on", "off"], default="on")
    parser.add_argument("--keep", action="store_true", help="keep the logs and databases of a run that passes too")
    given = parser.parse_args()
    if not 0 <= given.faults <= given.sagas // 4 or given.sagas < 1:
        parser.error("Give at least one saga, and four for each fault, so that some are in flight when it strikes.")
    try:
        require_programs()
    except NotInstalled as error:
        parser.error(str(error))

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    folder = Path(tempfile.mkdtemp(prefix="chaos-"))
    print(f"Logs and databases: {folder}", flush=True)
    results: dict[str, Result] = {}
    for seed in dict.fromkeys(given.seed):
        for name, result in run_seed(seed, given, folder).items():
            results[name] = result
            print(report.details(name, result), flush=True)
    ours = [result for name, result in results.items() if not name.startswith(CONTROL)]
    controls = [result for name, result in results.items() if name.startswith(CONTROL)]
    print(f"\n{report.table(results)}\n")
    print(f"Faults: {report.listed(sum((result.faults for result in ours or controls), Counter())) or 'none'}.")

    if not all(result.clean for result in ours):
        print("FAILED: some effects are wrong.")
        return 1
    if any(result.clean and result.faults["duplicate messages"] for result in controls):
        print("FAILED: the textbook saga came through clean, so the faults or the judge are not working.")
        return 1
    print("Passed.")
    if not given.keep:
        shutil.rmtree(folder)
    return 0
