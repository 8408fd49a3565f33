"""The nodes that only wait: for a signal, for a time, or for locks."""

from sagas.core.durations import in_words
from sagas.core.plan import Node
from sagas.core.triggers import AttemptReport, NotYet, Succeeded
from sagas.execution.attempt import Attempt
from sagas.execution.handlers.base import Handler
from sagas.storage import locks


class WaitHandler(Handler):
    waiting_words = "is waiting for its signal"
    mermaid_shape = "[/%s/]"

    def describe(self, node: Node, action: object) -> str:
        timeout = node.action_policy.timeout
        return f"waits for a signal, up to {in_words(timeout)}" if timeout else "waits for a signal"


class SleepHandler(Handler):
    waiting_words = "is sleeping"
    mermaid_shape = "[/%s/]"

    def describe(self, node: Node, action: object) -> str:
        return f"sleeps {in_words(node.action_policy.timeout or 0)}"


class LockHandler(Handler):
    waiting_words = "is waiting for its turn"

    def run(self, attempt: Attempt) -> AttemptReport:
        """It runs again whenever a saga that is ahead of it in a line ends."""
        return Succeeded(attempt.token) if locks.take(attempt.row) else NotYet(attempt.token)
