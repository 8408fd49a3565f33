"""The parts that a saga is made of. Each checks itself when it is defined."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Generic, Literal, TypeAlias

from celery import Task

from sagas.core.durations import Duration, seconds
from sagas.core.progress import State
from sagas.core.retry import Retry
from sagas.definition.context import Context, Input
from sagas.definition.functions import check_function, refuse_celery_task
from sagas.definition.registry import Definition
from sagas.errors import DefinitionError

MAX_BRANCHES = 100


def check_name(name: object, what: str) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w. -]{0,99}", name):
        raise DefinitionError(
            f"{what} needs a name of up to 100 letters, digits, spaces, dots, dashes and underscores, "
            f"not {name!r}. Pass one with name=."
        )


@dataclass(frozen=True)
class Remote(Generic[Input]):
    """Stands in for a step's function: a Celery task or its name. Its service need not have this package.

    `kwargs(ctx)` builds its arguments, and should pass on `ctx.idempotency_key`. When `reject_if(result)`
    is true the step is rejected; a string is taken as the reason. `queue` defaults to the step's, then the task's.
    """

    task: "str | Task[Any, Any]"
    _: KW_ONLY
    kwargs: Callable[[Context[Input]], Mapping[str, Any]] | None = None
    reject_if: Callable[[Any], object] | None = None
    queue: str | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.task, str | Task) and self.name):
            raise DefinitionError(f"Remote takes a Celery task or a task's name, not {self.task!r}.")
        check_function(self.kwargs, f'The kwargs= of Remote "{self.name}"')
        check_function(self.reject_if, f'The reject_if= of Remote "{self.name}"', "the result")

    @property
    def name(self) -> str:
        return self.task if isinstance(self.task, str) else self.task.name


@dataclass(frozen=True)
class Step(Generic[Input]):
    """An action and its undo.

    With `atomic=True` or a database alias, it writes only to that database and takes effect exactly once.
    Otherwise it may call anything, runs at most once unless `retry=` is given, and is compensated when
    its outcome is unknown. `reaches` names a milestone, which is the saga's `state` once the step has succeeded.
    """

    action: Callable[[Context[Input]], object] | Remote[Input]
    _: KW_ONLY
    compensate: Callable[[Context[Input]], object] | Remote[Input] | None = None
    name: str = ""
    atomic: bool | str = False
    retry: Retry | None = None
    timeout: Duration = 60
    compensate_retry: Retry | None = None
    compensate_timeout: Duration = 60
    queue: str | None = None
    reaches: str | None = None
    pivot: bool = False
    optional: bool = False
    when: Callable[[Context[Input]], object] | None = None

    def __post_init__(self) -> None:
        if not (callable(self.action) or isinstance(self.action, Remote)):
            raise DefinitionError(f"A Step takes a function of ctx or a Remote, not {self.action!r}. Pass it uncalled.")
        refuse_celery_task(self.action, "A Step's action")
        own = self.action.name if isinstance(self.action, Remote) else getattr(self.action, "__name__", None)
        object.__setattr__(self, "name", self.name or own)
        check_name(self.name, "A step")
        step = f'Step "{self.name}"'
        for function, what in ((self.action, step), (self.compensate, f"The compensation of {step}")):
            if not isinstance(function, Remote):
                check_function(function, what)
            elif self.atomic:
                raise DefinitionError(f"{step} is Remote, so no transaction of ours can hold it. Remove atomic=.")
        check_function(self.when, f"The when= of {step}")
        for option in ("timeout", "compensate_timeout"):
            seconds(getattr(self, option), f"The {option} of {step}")
        for option in ("retry", "compensate_retry"):
            if not isinstance(getattr(self, option), Retry | None):
                raise DefinitionError(f"The {option}= of {step} must be a Retry, such as Retry(attempts=5).")
        if not isinstance(self.atomic, bool | str) or self.atomic == "":
            raise DefinitionError(f"The atomic= of {step} must be True, False or a database alias.")
        if self.queue is not None and not (isinstance(self.queue, str) and 0 < len(self.queue) <= 255):
            raise DefinitionError(f"The queue= of {step} must be a Celery queue's name, not {self.queue!r}.")
        if self.reaches is not None:
            check_name(self.reaches, f"The milestone of {step}")
            if self.reaches in State.__members__:
                raise DefinitionError(f'{step} cannot reach "{self.reaches}", a state of the engine. Name it anew.')
        if self.pivot and (self.optional or self.when):
            raise DefinitionError(f"{step} is the pivot, which always runs. Remove optional= and when=.")
        if self.pivot and self.compensate:
            raise DefinitionError(f"{step} is the pivot, which is never undone. Remove compensate= or pivot=.")


@dataclass(frozen=True)
class WaitFor(Generic[Input]):
    """Wait, holding no worker, for `instance.signal(name, payload)`. The payload becomes `results[name]`."""

    name: str
    _: KW_ONLY
    timeout: Duration | None = None
    when: Callable[[Context[Input]], object] | None = None
    on_timeout: Literal["compensate", "continue"] = "compensate"

    def __post_init__(self) -> None:
        check_name(self.name, "A WaitFor")
        check_function(self.when, f'The when= of WaitFor "{self.name}"')
        if self.timeout is not None:
            seconds(self.timeout, f'The timeout of WaitFor "{self.name}"')
        if self.on_timeout not in ("compensate", "continue"):
            raise DefinitionError(f'The on_timeout= of WaitFor "{self.name}" must be "compensate" or "continue".')


@dataclass(frozen=True)
class Sleep(Generic[Input]):
    """Pause, holding no worker. Cancel and the deadline cut it short."""

    name: str
    duration: Duration
    _: KW_ONLY
    when: Callable[[Context[Input]], object] | None = None

    def __post_init__(self) -> None:
        check_name(self.name, "A Sleep")
        check_function(self.when, f'The when= of Sleep "{self.name}"')
        seconds(self.duration, f'The duration of Sleep "{self.name}"', zero=True)


@dataclass(frozen=True)
class Child(Generic[Input]):
    """Run another saga and wait for it. Undoing the parent undoes the child, even a completed one.

    Its input is `input(ctx)`, by default the parent's. With `each`, one child starts per item that
    `each(ctx)` returns, with that item as its input.
    """

    saga: Definition
    _: KW_ONLY
    input: Callable[[Context[Input]], object] | None = None
    each: Callable[[Context[Input]], Iterable[object]] | None = None
    name: str = ""
    when: Callable[[Context[Input]], object] | None = None
    optional: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.saga, Definition):
            raise DefinitionError(f"Child takes a Saga, not {self.saga!r}.")
        object.__setattr__(self, "name", self.name or self.saga.name)
        check_name(self.name, "A Child")
        child = f'Child "{self.name}"'
        check_function(self.input, f"The input= of {child}")
        check_function(self.when, f"The when= of {child}")
        check_function(self.each, f"The each= of {child}", may_yield=True)
        if self.input and self.each:
            raise DefinitionError(f"{child} has both input= and each=. Let each= return the children's inputs.")
        if any(node.pivot or node.rules.ends_saga for node in self.saga.nodes):
            raise DefinitionError(
                f"{child} has a pivot or on_end, but its parent may have to undo it after it completes. "
                "Move them to the parent."
            )


@dataclass(frozen=True, init=False)
class Parallel(Generic[Input]):
    """Branches that may run at the same time. A branch is a step or a list of steps."""

    branches: "tuple[Sequence[Part[Input]], ...]"

    def __init__(self, *branches: "Part[Input] | Sequence[Part[Input]]") -> None:
        lists = tuple(tuple(branch) if isinstance(branch, Sequence) else (branch,) for branch in branches)
        if not lists or not all(lists):
            raise DefinitionError("A Parallel needs at least one branch, and each branch at least one step.")
        if len(lists) > MAX_BRANCHES:
            raise DefinitionError(f"A Parallel has at most {MAX_BRANCHES} branches. For more, use Child(each=...).")
        object.__setattr__(self, "branches", lists)


Part: TypeAlias = Step[Input] | WaitFor[Input] | Sleep[Input] | Child[Input] | Parallel[Input]
