"""A saga's definition, and the registry in which workers find it."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from types import FrameType
from typing import TYPE_CHECKING, Any, Generic

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from sagas import compiler, values
from sagas.context import Context, Input
from sagas.core import plan
from sagas.core.plan import LOCK, ON_END, Code, Duration, Node, Plan, Policy, seconds
from sagas.errors import DefinitionError, InvalidValue
from sagas.steps import Part, check_function, check_name

if TYPE_CHECKING:
    from sagas.models import SagaInstance

registry: dict[str, "Saga[Any]"] = {}


class Saga(Generic[Input]):
    """A business transaction in which every step has an undo. Define it in an app's `sagas.py`.

    `input` is any type that pydantic can validate. `on_end(instance)` is called once, in a worker, and
    commits with the final state. `retired` keeps removed steps available to sagas that started with them.
    """

    context: type[Context[Any]] = Context
    listens_to: frozenset[str] = frozenset()

    def __init__(
        self,
        name: str,
        *steps: Part[Input],
        input: type[Input] | None = None,
        deadline: Duration | None = None,
        on_end: "Callable[[SagaInstance], object] | None" = None,
        retired: Sequence[Part[Input]] = (),
    ) -> None:
        check_name(name, "A saga")
        check_function(on_end, f'The on_end= of Saga "{name}"', "the instance")
        self.name, self.steps, self.on_end = name, steps, on_end
        self.typed = input is not None
        self.deadline = None if deadline is None else seconds(deadline, f'The deadline of Saga "{name}"')
        try:
            self._adapter = None if input is None else TypeAdapter(input)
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
        # A definition made inside a function, as in a test, replaces its namesake. Two in modules are a mistake.
        while frame.f_back and frame.f_globals["__name__"].partition(".")[0] in ("sagas", "typing"):
            frame = frame.f_back
        self._place = f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame.f_code.co_name == "<module>" else ""
        other = registry.get(self.name)
        if other and other._place and self._place and other._place != self._place:
            raise DefinitionError(f'Saga "{self.name}" is already defined at {other._place}. Rename one of them.')
        registry[self.name] = self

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

    def dump_input(self, value: object) -> str:
        try:
            if self._adapter is None:
                return values.dump(value, "input")
            valid = self._adapter.validate_python(value)
            try:
                encoded = self._adapter.dump_json(valid, by_alias=True, round_trip=True)
            except ValueError:
                return values.dump(valid, "input")  # raises, and names the field
            text = values.checked(encoded, valid, "input")
            self._adapter.validate_json(text)
            return text
        except ValidationError as error:
            faults = (f"{'.'.join(map(str, ('input', *e['loc'])))}: {e['msg']}" for e in error.errors()[:10])
            raise InvalidValue(values.clean(f'Saga "{self.name}": {"; ".join(faults)}')) from None
        except InvalidValue as error:
            raise InvalidValue(f'Saga "{self.name}": {error}') from None

    def load_input(self, text: str) -> Any:
        return values.load(text) if self._adapter is None else self._adapter.validate_json(text)


def definition(type: str) -> Saga[Any] | None:
    """The code for instances of this type. A follow-up for a late effect uses its origin's."""
    return registry.get(type.partition(":")[0])


def plan_for(type: str, text: str) -> Plan:
    return _bind(definition(type), text)


@lru_cache(maxsize=512)
def _bind(saga: Saga[Any] | None, text: str) -> Plan:
    return Plan.load(text, saga.code if saga else {})
