"""The handle that a test holds."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from difflib import get_close_matches
from types import TracebackType
from typing import Any, Literal, Self

from django.db import Error

from sagas.core.durations import Duration, seconds
from sagas.definition import functions
from sagas.definition.registry import registry
from sagas.execution import runtime
from sagas.storage.times import to_datetime
from sagas.testing import story
from sagas.testing.attempts import aliases_of
from sagas.testing.databases import Databases
from sagas.testing.faults import Fault, FaultKind
from sagas.testing.world import Job, PlantedFault, World

When = Literal["before", "after"]


class Harness:
    """Drives the real engine with no broker and a clock of its own. Nothing runs until you call `run`.

    `stubs` replaces functions: an action by its step's name, a compensation by its own name or "undo STEP".
    A stub is a function of `ctx`, or the result itself. A `Remote` step needs one: it finds what was sent in
    `ctx.kwargs`, or it is the other service's Celery task.
    """

    _world: World

    def __init__(self, stubs: Mapping[str, Any] | None = None) -> None:
        self.stubs: dict[str, Any] = dict(stubs or {})
        self._checked: set[str] = set()
        self._entered = ExitStack()

    def __enter__(self) -> Self:
        self._entered.enter_context(self._within(World(self.stubs, Databases())))
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._entered.close()
        if isinstance(error, AssertionError):
            with suppress(Error):
                error.add_note(story.histories())

    @contextmanager
    def _within(self, world: World) -> Iterator[None]:
        before, runtime.current, self._world = runtime.current, world, world
        try:
            yield
        finally:
            runtime.current = before

    @property
    def now(self) -> datetime:
        """The engine's time. `timezone.now()` is left alone."""
        return to_datetime(self._world.clock)

    @property
    def calls(self) -> list[str]:
        """The name of each action and compensation that has run, in order."""
        return self._world.calls

    def run(self) -> None:
        """Go on until nothing is due, then refresh the instances that were started under this harness."""
        with self._driving() as world:
            world.run()

    def advance(self, duration: Duration) -> None:
        """Move the clock, then run. It also stops to run at each timer on the way.

        A step or a stub may call this to be slow: the engine goes on around a plain one meanwhile.
        """
        with self._driving() as world:
            world.advance(seconds(duration, "The duration", zero=True))

    def finish(self) -> None:
        """Run, and let time pass, until every saga has ended or waits for a person or a signal."""
        with self._driving() as world:
            world.finish()

    def fail(
        self,
        step: str,
        error: BaseException | type[BaseException] | None = None,
        *,
        when: When = "before",
        times: float = 1,
        compensation: bool = False,
    ) -> None:
        """Make the step's next `times` attempts raise `error`, before its function is called or after."""
        error = error() if isinstance(error, type) else error
        if not isinstance(error, BaseException | None):
            raise TypeError(f"The error must be an exception, such as Reject({error!r}).")
        self._plant(step, "error", when, times, compensation, error)

    def crash(self, step: str, *, when: When = "before", times: float = 1, compensation: bool = False) -> None:
        """Kill the worker in the step's next `times` attempts. The engine finds out at the step's timeout."""
        self._plant(step, "crash", when, times, compensation)

    def meanwhile(self, act: Callable[[], object], name: str = "") -> None:
        """Call `act` once nothing else is due. `explore` also tries it at every earlier point.

        It is for what the world does on its own: a signal, a webhook, a customer's second request.
        """
        name = name or getattr(act, "__name__", "").replace("<lambda>", "") or "the scenario's act"
        self._world.test_actions.append(
            Job(re.sub(r"[^\w. -]", "", name).strip() or "act", name, lambda: functions.call(act))
        )

    def _plant(
        self, step: str, what: str, when: str, times: float, compensation: bool, error: BaseException | None = None
    ) -> None:
        if when not in ("before", "after"):
            raise ValueError(f'when must be "before" or "after", not {when!r}.')
        name = f"undo {step}" if compensation else step
        self._world.planted_faults.append(PlantedFault(name, Fault(FaultKind(f"{what}-{when}"), error), times))

    @contextmanager
    def _driving(self) -> Iterator[World]:
        if getattr(self, "_world", None) is not runtime.current:
            raise RuntimeError("A harness works inside its block: with Harness() as h: ...")
        world = self._world
        # Only now, because a test may define its saga after it has named the steps.
        for name in {*self.stubs, *(planted.name for planted in world.planted_faults)} - self._checked:
            if name not in _known_names():
                hint = "".join(f' Did you mean "{near}"?' for near in get_close_matches(name, [*_known_names()], 1))
                raise LookupError(f'No saga has a step or a compensation named "{name}".{hint}')
            self._checked.add(name)
        world.may_have_lost_messages = True  # sagas may have been started before this harness, or wait for a deploy
        yield world
        world.refresh()


def _known_names() -> Iterator[str]:
    for saga in reversed(registry.values()):
        for code in saga.code.values():
            if code.node.rules.runs_users_function:
                yield from aliases_of(code.node, code.action, False, saga.code)
                if code.undo:
                    yield from aliases_of(code.node, code.undo, True, saga.code)
