"""Runs one claimed attempt the way a worker or another service would, with a fault if one is meant for it."""

import logging
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, NoReturn, Protocol

from celery import Task
from django.db import connections

from sagas.core.phases import Phase
from sagas.core.plan import Node
from sagas.core.triggers import ClaimNext
from sagas.definition.steps import Remote
from sagas.errors import Reject
from sagas.execution import remote
from sagas.execution.apply import apply_and_send
from sagas.execution.attempt import Attempt
from sagas.execution.executor import Executor
from sagas.execution.failures import failure_from
from sagas.execution.links import Chain, Link
from sagas.serialization import values
from sagas.storage.connections import check_can_commit
from sagas.testing.databases import Databases
from sagas.testing.django_internals import Hook
from sagas.testing.faults import ATOMIC_WORDS, PLAIN_WORDS, Crash, Fault, FaultKind

logger = logging.getLogger("sagas")


class WorldProtocol(Protocol):
    """What an attempt needs of the `World` that it runs in."""

    stubs: dict[str, Any]
    databases_in_use: Databases
    clock: float
    calls: list[str]
    running_attempts: list["SimulatedAttempt"]

    def location(self, link: Link) -> str: ...
    def title(self, link: Link, name: str) -> str: ...
    def fault_for(self, simulated: "SimulatedAttempt") -> Fault: ...
    def ran(self, simulated: "SimulatedAttempt", argument: object) -> None: ...
    def hold(self, simulated: "SimulatedAttempt", work: Callable[[], object]) -> None: ...
    def reply(self, simulated: "SimulatedAttempt", work: Callable[[], object]) -> None: ...
    def after_commit(self, chains: Sequence[Chain] = (), after: "SimulatedAttempt | None" = None) -> None: ...
    def run_hooks(self, hooks: Sequence[Hook], *, strict: bool) -> None: ...
    def die(self) -> None: ...


def aliases_of(node: Node, function: object, undo: bool, steps: Container[str]) -> Iterator[str]:
    """What a test may call this direction of a step. The first is what the kit calls it.

    The name of one of the saga's `steps` means that step's action, and never a compensation.
    """
    own = function.name if isinstance(function, Remote) else getattr(function, "__name__", "<lambda>")
    if not undo:
        yield node.name
        if isinstance(function, Remote):
            yield own
        return
    if own != "<lambda>" and own not in steps:
        yield own
    yield f"undo {node.name}"


class SimulatedAttempt:
    """One attempt, from its claim to its report."""

    def __init__(self, world: WorldProtocol, attempt: Attempt) -> None:
        self.world, self.attempt, self.fault = world, attempt, Fault()
        self.runs_users_function = (
            attempt.node.rules.runs_users_function and attempt.call.phase is not Phase.CLEANING_UP
        )
        self.is_remote = self.runs_users_function and isinstance(attempt.function, Remote)
        self.names = list(aliases_of(attempt.node, attempt.function, attempt.call.undo, attempt.row.plan.index))
        self.location = world.location(attempt.link)
        self.title = world.title(attempt.link, self.names[0])
        self.function_has_run = False
        self.result: object = None
        self.error: Exception | None = None
        self._events: list[Any] = []

    def words(self, kind: FaultKind) -> str:
        return f"{self.title} {(ATOMIC_WORDS if self.attempt.database else PLAIN_WORDS)[kind]}"

    def start_with_fault(self, work: Callable[[], None]) -> None:
        self.fault = self.world.fault_for(self)
        if self.fault.kind in (FaultKind.LATE_EFFECT, FaultKind.UNREPORTED):
            self.world.hold(self, work)
        elif self.fault.kind is not FaultKind.CRASH_BEFORE:
            work()

    def run_as_worker(self) -> None:
        """Be the worker."""
        self.world.running_attempts.append(self)
        try:
            next_actions = Executor(self.attempt, self._at_checkpoint).run()
        except Crash:
            self.world.die()
        else:
            self.world.after_commit(next_actions.chains, after=self)
        finally:
            self.world.running_attempts.pop()

    def _at_checkpoint(self) -> ClaimNext | None:
        """The executor's `claim_next` serves as a hook, to crash just before the checkpoint."""
        if self._dies:
            self._die()
        return None

    def intercept_call(self, function: Callable[[Any], object], argument: object) -> object:
        """Stand between the engine and the user's function."""
        kind, call = self.fault.kind, self.attempt.call
        if self.function_has_run:  # this is the late answer
            self.attempt.events = self._events
        elif kind is not FaultKind.ERROR_BEFORE:
            self._call_function(self._stub(function), argument)
            if kind is FaultKind.LATE_RESULT and self.attempt.database:
                self.world.clock = max(self.world.clock, call.due or 0)
            elif kind is FaultKind.LATE_RESULT and not self.is_remote:
                self._events = self.attempt.events
                self.world.hold(self, self.run_as_worker)
                self._die()
        if kind in (FaultKind.ERROR_BEFORE, FaultKind.ERROR_AFTER):
            raise self.fault.exception()
        if self._dies and (self.error or self.is_remote):
            self._die()
        if self.error:
            raise self.error
        return self.result

    def run_as_remote(self, kwargs: dict[str, Any]) -> None:
        """Be the other service."""
        if not any(name in self.world.stubs for name in self.names) and self.fault.kind is not FaultKind.ERROR_BEFORE:
            raise LookupError(f'"{self.names[0]}" is Remote, so a test must answer for it: give it one of the stubs=.')
        context: Any = self.attempt.context()
        context.kwargs = kwargs
        saga, call = self.attempt.row.id, self.attempt.call
        reply: Callable[[], object]
        try:
            result = values.load(values.dump(self.intercept_call(self.attempt.function, context), "result"))
        except Crash:
            return
        except Reject as refusal:  # as if reject_if had said so
            reply = partial(apply_and_send, saga, failure_from(call.claim.token, refusal))
        except Exception:
            logger.exception("The stub of %s raised.", self.title)  # a reply does not carry the error
            reply = partial(remote.reply_error, saga, call.claim.token, self.attempt.function.name)
        else:
            reply = partial(remote.reply, saga, self.attempt.node.name, call.undo, call.claim.token, result)
        if self.fault.kind is FaultKind.LATE_RESULT:
            self.world.hold(self, reply)
        else:
            self.world.reply(self, reply)

    def _stub(self, function: Callable[[Any], object]) -> Callable[[Any], object]:
        stub = next((self.world.stubs[name] for name in self.names if name in self.world.stubs), function)
        if self.is_remote and isinstance(stub, Task):
            return lambda context: stub(**context.kwargs)
        return stub if callable(stub) else lambda context: stub

    def _call_function(self, function: Callable[[Any], object], argument: object) -> None:
        plain, databases = not self.attempt.database, self.world.databases_in_use
        self.function_has_run = True
        if not self.attempt.node.rules.guards_next:
            self.world.calls.append(self.names[0])
        try:
            with databases.as_in_autocommit() if plain else nullcontext():
                try:
                    with databases.leaving_no_block_open():
                        self.result = function(argument)
                finally:
                    if plain:  # on a worker they would have run already
                        self.world.run_hooks(databases.take_hooks(), strict=True)
            if not plain:  # as its commit would
                check_can_commit(self.attempt.database)
                connections[self.attempt.database].check_constraints()
        except Exception as error:
            self.error = error
        self.world.ran(self, argument)

    @property
    def _dies(self) -> bool:
        return self.fault.kind in (FaultKind.CRASH_AFTER, FaultKind.UNREPORTED)

    def _die(self) -> NoReturn:
        raise Crash
