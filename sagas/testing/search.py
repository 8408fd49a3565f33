"""Tries every way to place a few faults in a scenario, the fewest first."""

import logging
import time
import warnings
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from django.db import Error

from sagas.definition import functions
from sagas.models import SagaInstance
from sagas.serialization.text import error_summary
from sagas.testing import story
from sagas.testing.databases import Databases
from sagas.testing.faults import FaultKind
from sagas.testing.harness import Harness
from sagas.testing.trial import KINDS, Placement, Trial, open_rows

T = TypeVar("T")


class SearchCutShort(UserWarning):
    """`explore` found nothing, but did not try everything."""


@dataclass
class Report:
    """`runs` counts the clean run too. `cut_short` says why some placements were not tried, if some were not."""

    depth: int
    runs: int = 0
    seconds: float = 0
    cut_short: str = ""

    @property
    def complete(self) -> bool:
        return not self.cut_short

    def __str__(self) -> str:
        return f"{self.runs:,} runs passed at depth {self.depth}, in {self.seconds:.1f} s. {self.cut_short}".strip()


def explore(
    scenario: Callable[[Harness], T],
    check: Callable[[T], object],
    *,
    depth: int = 1,
    stubs: Mapping[str, Any] | None = None,
    replay: str | None = None,
    without: str | Iterable[str] = (),
    unreported: bool = False,
    limit: int = 20_000,
) -> Report:
    """Run `scenario(h)` once cleanly, then once for every way to place up to `depth` faults.

    Each run starts from the same databases, goes on until every saga has ended, and then calls `check` with
    what the scenario returned. A saga that faults alone left FAILED is mended as an operator would mend it.
    The shortest failing run raises `AssertionError`, with the `replay=` that runs only it.

    `without` names kinds of fault to leave out. `unreported` adds the late effect that never answers, which
    only a compensation that bars its action survives. After `limit` runs the search stops, and warns.
    """
    if type(depth) is not int or depth < 0 or limit < 1:
        raise ValueError(f"depth must be a whole number from 0, and limit from 1, not {depth!r} and {limit!r}.")
    left_out = {without} if isinstance(without, str) else set(without)
    if unknown := left_out - KINDS:
        raise ValueError(f"There is no fault called {min(unknown)!r}. There are: {', '.join(sorted(KINDS))}.")
    kinds = KINDS - left_out - (set() if unreported else {FaultKind.UNREPORTED})

    report, began = Report(depth), time.monotonic()
    first = () if replay is None else _parse(replay)
    waiting: deque[tuple[Placement, ...]] = deque([first])
    seen: set[tuple[int, Placement]] = set()
    with _quiet():
        while waiting:
            choices = waiting.popleft()
            more = kinds if replay is None and len(choices) < depth else ()
            trial, fingerprint = _run(scenario, check, stubs, choices, more)
            report.runs += 1
            if trial.unplaced and replay is not None:
                raise ValueError(
                    f"The scenario never comes to {_format_replay(trial.unplaced.items())!r}. Explore it afresh."
                )
            if trial.unplaced:
                report.cut_short = "The scenario differs from run to run, so some faults were never placed."
            for offer in trial.next_placements:
                # A fault that changed nothing, or the same as another did, need not be combined with the rest again.
                if (fingerprint, offer) in seen:
                    continue
                if report.runs + len(waiting) >= limit:
                    report.cut_short = f"The search stopped at limit={limit}, part of the way through depth "
                    report.cut_short += f"{len(choices) + 1}."
                    kinds = frozenset()
                    break
                seen.add((fingerprint, offer))
                waiting.append((*choices, offer))
    report.seconds = time.monotonic() - began
    if report.cut_short:
        warnings.warn(str(report), SearchCutShort, stacklevel=2)
    return report


def _run(
    scenario: Callable[[Harness], T],
    check: Callable[[T], object],
    stubs: Mapping[str, Any] | None,
    choices: tuple[Placement, ...],
    kinds: Collection[str],
) -> tuple[Trial, int]:
    databases, harness = Databases(), Harness(stubs)
    trial = Trial(harness.stubs, databases, dict(choices), kinds)
    with databases.rolled_back(), harness._within(trial):
        stage = "The scenario raised"
        try:
            made = functions.require_body_ran(scenario(harness), scenario)
            harness.finish()
            if not (problem := _unfinished() if open_rows() else ""):
                fingerprint = trial.fingerprint() if kinds else 0
                stage = "The check failed with"
                if functions.call(check, made) is not False:
                    return trial, fingerprint
                problem = "The check returned False."
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # pytest's own failures are no Exception
            raise AssertionError(_explain(f"{stage} {error_summary(error).splitlines()[0]}", trial, choices)) from error
        raise AssertionError(_explain(problem, trial, choices))


def _unfinished() -> str:
    sagas = list(SagaInstance.objects.open().order_by("-id"))  # a child before the parent that waits for it
    for saga in sagas:
        if saga.state == "FAILED":
            return f"{saga.type} is FAILED, and needs a person. {saga.last_error}"
    for saga in sagas:
        if waits := [step.name for step in saga.steps if step.state == "waiting"]:
            return f'{saga.type} waits for ever at "{waits[0]}". If that is for a signal, send it with h.meanwhile().'
    return f"{sagas[0].type} never ends: it stays {sagas[0].state}."


def _explain(problem: str, trial: Trial, choices: tuple[Placement, ...]) -> str:
    count = len(trial.faults)
    lines = [problem, "", f"It takes {count} fault{'s' * (count > 1)}:" if count else "It takes no fault at all."]
    lines += [f"  {number}. {words}" for number, words in enumerate(trial.faults, 1)]
    lines += ["What happened:", *(f"  {line}" for line in story.condensed(trial.story))]
    with suppress(Error):  # the scenario may have spoilt the transaction
        lines.append(story.histories())
    return "\n".join([*lines, f'To run only this case, pass replay="{_format_replay(choices)}"'])


def _format_replay(choices: Iterable[Placement]) -> str:
    return "; ".join(f"{fault} @ {point}" for point, fault in choices) or "clean"


def _parse(replay: str) -> tuple[Placement, ...]:
    parts = [part.split("@") for part in replay.split(";") if part.strip() not in ("", "clean")]
    if any(len(part) != 2 for part in parts):
        raise ValueError(f"replay= takes the string that a failure ends with, not {replay!r}.")
    return tuple((point.strip(), fault.strip()) for fault, point in parts)


@contextmanager
def _quiet() -> Iterator[None]:
    """Thousands of planted errors are not worth logging."""
    logger = logging.getLogger("sagas")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)
