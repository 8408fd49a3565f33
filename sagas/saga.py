"""A saga's definition, and the registry in which workers find it."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any, Generic

from django.apps import apps
from pydantic import PydanticUserError

from sagas import compiler, values
from sagas.context import Context, Input
from sagas.core import plan
from sagas.core.plan import LOCK, ON_END, Code, Duration, Node, Plan, Policy, seconds
from sagas.errors import DefinitionError, InvalidValue
from sagas.functions import check_function
from sagas.serialization.inputs import StoredInput, TypedInput, UntypedInput
from sagas.steps import Part, check_name

if TYPE_CHECKING:
    from sagas.models import SagaInstance

registry: dict[str, "Saga[Any]"] = {}


class Saga(Generic[Input]):
    """A business transaction in which every step has an undo. Define it in an app's `sagas.py`.

    `input` is any type that pydantic can validate. `on_end(instance)` is called once, in a worker, and
    commits with the final state. `retired` keeps removed steps available to sagas that started with them.
    `cancellable=False` is for a saga that must not be called off, such as one that repays a customer.
    """

    context: type[Context[Any]] = Context
    listens_to: frozenset[str] = frozenset()
    replaced = False

    def __init__(
        self,
        name: str,
        *steps: Part[Input],
        input: type[Input] | None = None,
        deadline: Duration | None = None,
        on_end: "Callable[[SagaInstance], object] | None" = None,
        retired: Sequence[Part[Input]] = (),
        cancellable: bool = True,
    ) -> None:
        check_name(name, "A saga")
        check_function(on_end, f'The on_end= of Saga "{name}"', "the instance")
        self.name, self.steps, self.on_end, self.cancellable = name, steps, on_end, cancellable
        self.deadline = None if deadline is None else seconds(deadline, f'The deadline of Saga "{name}"')
        try:
            self.input_type = UntypedInput() if input is None else TypedInput(input)
        except PydanticUserError as error:
            raise DefinitionError(f'The input= of Saga "{name}" must be a type that pydantic can validate.') from error

        live = self._compile(first=0)
        self.nodes: list[Node] = [code.node for code in live]
        self.code: dict[str, Code] = {LOCK: compiler.TAKE_LOCKS}
        for code in compiler.flatten(name, retired):
            self.code[code.node.name] = compiler.on_end(code.action) if code.node.name == ON_END else code
        for code in live:
            old = self.code.get(code.node.name)
            keeps_undo = old and old.undo and not code.undo
            self.code[code.node.name] = (
                replace(code, node=replace(code.node, undo=old.node.undo), undo=old.undo)
                if old and keeps_undo
                else code
            )
        self.plan_text = plan.dump(self.nodes)
        self.locked_plan_text = plan.dump([code.node for code in (compiler.TAKE_LOCKS, *self._compile(first=1))])
        self._register(sys._getframe(1))

    def __repr__(self) -> str:
        return f"<Saga {self.name}>"

    def _compile(self, first: int) -> list[Code]:
        flat = compiler.flatten(self.name, self.steps, first)
        compiler.check(self.name, [code.node for code in flat])
        return [*flat, compiler.on_end(self.on_end)] if self.on_end else flat

    def _register(self, frame: FrameType) -> None:
        """Two definitions at import are a mistake. One made later, as in a test, replaces its namesake."""
        while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in ("sagas", "typing"):
            frame = frame.f_back
        self._place, self._module = f"{frame.f_code.co_filename}:{frame.f_lineno}", _module_being_run(frame)
        self._at_import = bool(self._module) or not apps.ready
        if (other := registry.get(self.name)) and not self._reloads(other):
            if other._at_import and self._at_import:
                raise DefinitionError(f'Saga "{self.name}" is already defined at {other._place}. Rename one of them.')
            other.replaced = True
        registry[self.name] = self

    def _reloads(self, other: "Saga[Any]") -> bool:
        mine, theirs = self._module, other._module
        return bool(mine and theirs and mine is not theirs and mine.co_filename == theirs.co_filename)

    def check_is_current(self) -> None:
        """Workers find code by name, so an instance of a replaced definition would run its successor's."""
        current = registry.get(self.name, self)
        if self.replaced and current is not self:
            raise DefinitionError(f'Saga "{self.name}" was defined again at {current._place}. Rename one of them.')

    def calls(self) -> Iterator[tuple[Node, Policy, object]]:
        """Every action and compensation that a worker may run, with its function."""
        for code in self.code.values():
            for policy, function in ((code.node.action, code.action), (code.node.undo, code.undo)):
                if policy and not code.node.passive:
                    yield code.node, policy, function

    def start(
        self,
        input: Input | Mapping[str, Any] | None = None,
        *,
        key: object = None,
        lock: str | Iterable[object] = (),
    ) -> "SagaInstance":
        """Start an instance, in the caller's transaction if there is one. Nothing runs before that commits.

        The same `key` and input return the same instance, also in a race; another input raises `KeyConflict`.
        Sagas of any type that share a name in `lock` run one at a time. A broker's failure never reaches the caller.
        """
        from sagas.engine.starting import start

        return start(self, input, key, lock)

    def get(self, key: object) -> "SagaInstance":
        """Return the instance that was started under `key`, or raise `SagaInstance.DoesNotExist`."""
        from sagas.models import SagaInstance

        return SagaInstance.objects.get(type=self.name, key=values.name(key, "A saga's key"))

    def dump_input(self, value: object) -> StoredInput:
        try:
            return self.input_type.dump(value)
        except InvalidValue as error:
            raise InvalidValue(f'Saga "{self.name}": {error}') from None


def _module_being_run(caller: FrameType) -> CodeType | None:
    """The module whose top level led to this call. The program's own, such as a test runner's, counts only directly."""
    frame: FrameType | None = caller
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    if frame is None or (frame is not caller and frame.f_globals.get("__name__", "").startswith("__")):
        return None
    return frame.f_code


def input_type(type: str) -> UntypedInput:
    saga = definition(type)
    return saga.input_type if saga else UntypedInput()


def definition(type: str) -> Saga[Any] | None:
    """The code for instances of this type. A follow-up for a late effect uses its origin's."""
    return registry.get(type.partition(":")[0])


def plan_for(type: str, text: str) -> Plan:
    return _bind(definition(type), text)


@lru_cache(maxsize=512)
def _bind(saga: Saga[Any] | None, text: str) -> Plan:
    return Plan.load(text, saga.code, saga.cancellable) if saga else Plan.load(text, {})
