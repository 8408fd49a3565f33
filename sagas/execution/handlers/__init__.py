"""One handler for each kind of node: what a worker does with it, and what people are told of it."""

from sagas.core.kinds import Kind
from sagas.core.plan import Node
from sagas.execution.handlers.base import Handler
from sagas.execution.handlers.child import ChildHandler
from sagas.execution.handlers.steps import ConditionHandler, OnEndHandler, StepHandler
from sagas.execution.handlers.waits import LockHandler, SleepHandler, WaitHandler

HANDLERS: dict[Kind, Handler] = {
    Kind.STEP: StepHandler(),
    Kind.CONDITION: ConditionHandler(),
    Kind.WAIT: WaitHandler(),
    Kind.SLEEP: SleepHandler(),
    Kind.CHILD: ChildHandler(),
    Kind.LOCK: LockHandler(),
    Kind.ON_END: OnEndHandler(),
}


def handler_for(node: Node) -> Handler:
    return HANDLERS[node.kind]
