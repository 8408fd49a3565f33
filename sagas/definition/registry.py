"""The definitions that this process has, by name. Workers find a stored saga's code here."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from sagas import formats
from sagas.core.plan import Node, NodeCode, Plan, Policy
from sagas.core.progress import Progress
from sagas.definition.context import Context
from sagas.definition.locations import SourceLocation
from sagas.errors import DefinitionError, InvalidValue, UnreadableSaga
from sagas.serialization.inputs import InputType, StoredInput

LATE_SUFFIX = ":late"  # on the type of a saga that undoes another's late effect


class Definition:
    """What the engine needs of a `Saga`."""

    name: str
    location: SourceLocation
    input_type: InputType
    deadline: float | None
    cancellable: bool
    nodes: list[Node]  # those of a new instance
    code: dict[str, NodeCode]  # by node name, with the retired steps
    plan_text: str
    locked_plan_text: str  # for an instance that is started with `lock=`

    context_class: type[Context[Any]] = Context
    listens_to: frozenset[str] = frozenset()  # a subscriber's events
    was_replaced = False

    def functions(self) -> Iterator[tuple[Node, Policy, object]]:
        """Every action and compensation that a worker may run, with its function."""
        for code in self.code.values():
            for policy, function in ((code.node.action_policy, code.action), (code.node.undo_policy, code.undo)):
                if policy and code.node.rules.needs_worker:
                    yield code.node, policy, function

    def dump_input(self, value: object) -> StoredInput:
        try:
            return self.input_type.dump(value)
        except InvalidValue as error:
            raise InvalidValue(f'Saga "{self.name}": {error}') from None

    def check_is_current(self) -> None:
        """Workers find code by name, so an instance of a replaced definition would run its successor's."""
        current = registry.get(self.name, self)
        if self.was_replaced and current is not self:
            raise DefinitionError(f'Saga "{self.name}" was defined again at {current.location}. Rename one of them.')


registry: dict[str, Definition] = {}


def register(definition: Definition) -> None:
    """Two definitions at import are a mistake. One that is made later, as in a test, replaces its namesake."""
    other = registry.get(definition.name)
    if other and not definition.location.is_reload_of(other.location):
        if other.location.at_import and definition.location.at_import:
            raise DefinitionError(f'Saga "{other.name}" is already defined at {other.location}. Rename one of them.')
        other.was_replaced = True
    registry[definition.name] = definition


def definition_of(type: str) -> Definition | None:
    return registry.get(type.removesuffix(LATE_SUFFIX))


def subscribers() -> list[Definition]:
    return [definition for definition in registry.values() if definition.listens_to]


def input_type_of(type: str) -> InputType:
    definition = definition_of(type)
    return definition.input_type if definition else InputType()


def plan_of(type: str, text: str, format_version: int = formats.CURRENT) -> Plan:
    """A stored plan, with this process's code for it. Raises `UnreadableSaga`."""
    return _load_plan(definition_of(type), text, format_version)


@lru_cache(maxsize=512)
def _load_plan(definition: Definition | None, text: str, format_version: int) -> Plan:
    nodes = formats.load_plan(text, format_version)
    with formats.reading(format_version):
        return Plan(nodes, definition.code, definition.cancellable) if definition else Plan(nodes, {})


def decode(type: str, plan_text: str, progress_text: str, format_version: int) -> tuple[Plan, Progress]:
    """A row's plan and progress. Raises `UnreadableSaga`."""
    plan, progress = plan_of(type, plan_text, format_version), formats.load_progress(progress_text, format_version)
    if any(call.id.node >= len(plan.nodes) for call in progress.calls):
        raise UnreadableSaga("Its progress names a step that its plan lacks.")
    return plan, progress
