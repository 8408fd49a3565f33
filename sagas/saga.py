"""`Saga`: how an application defines one, and starts it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic

from pydantic import PydanticUserError

from sagas import formats
from sagas.core.durations import Duration, seconds
from sagas.core.plan import NodeCode
from sagas.definition import compiler
from sagas.definition.context import Input
from sagas.definition.functions import check_function
from sagas.definition.locations import location_of_caller
from sagas.definition.registry import Definition, register
from sagas.definition.steps import Part, check_name
from sagas.errors import DefinitionError
from sagas.serialization.inputs import InputType, TypedInput
from sagas.serialization.text import identifier

# Django imports this module before its models can be loaded, so whatever needs them is imported where it is used.
if TYPE_CHECKING:
    from sagas.models import SagaInstance


class Saga(Definition, Generic[Input]):
    """A business transaction in which every step has an undo. Define it in an app's `sagas.py`.

    `input` is any type that pydantic can validate. `on_end(instance)` is called once, in a worker, and
    commits with the final state. `retired` keeps removed steps available to sagas that started with them.
    `cancellable=False` is for a saga that must not be called off, such as one that repays a customer.
    """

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
            self.input_type = InputType() if input is None else TypedInput(input)
        except PydanticUserError as error:
            raise DefinitionError(f'The input= of Saga "{name}" must be a type that pydantic can validate.') from error

        compiled = self._compile(first=0)
        self.nodes = [code.node for code in compiled]
        self.code = compiler.code_by_name(name, compiled, retired)
        self.plan_text = formats.dump_plan(self.nodes)
        with_lock = [compiler.TAKE_LOCKS, *self._compile(first=1)]
        self.locked_plan_text = formats.dump_plan([code.node for code in with_lock])
        self.location = location_of_caller()
        register(self)

    def __repr__(self) -> str:
        return f"<Saga {self.name}>"

    def _compile(self, first: int) -> list[NodeCode]:
        flat = compiler.flatten(self.name, self.steps, first)
        compiler.check(self.name, [code.node for code in flat])
        return [*flat, compiler.on_end(self.on_end)] if self.on_end else flat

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
        from sagas.execution.starting import start

        return start(self, input, key, lock)

    def get(self, key: object) -> "SagaInstance":
        """Return the instance that was started under `key`, or raise `SagaInstance.DoesNotExist`."""
        from sagas.models import SagaInstance

        return SagaInstance.objects.get(type=self.name, key=identifier(key, "A saga's key"))
