"""What a handler supplies."""

from sagas.core.plan import Node
from sagas.core.triggers import AttemptReport
from sagas.execution.attempt import Attempt


class Handler:
    waiting_words = ""  # follow the step's name while its call waits
    mermaid_shape = "[%s]"

    def run(self, attempt: Attempt) -> AttemptReport | None:
        """Do the action or the compensation, and report. None means that another service will report instead.

        The executor holds the transaction of an atomic step around this, and turns an exception into a failure.
        Kinds with `needs_worker=False` do not implement this.
        """
        raise NotImplementedError

    def clean_up(self, attempt: Attempt) -> AttemptReport:
        """Close what earlier attempts have left open, for a kind that can leave something so."""
        raise NotImplementedError

    def describe(self, node: Node, action: object) -> str:
        """What kind of node this is, in a few words. `action` is None if this process lacks its code."""
        return ""

    def describe_undo(self, undo: object) -> str:
        return "undo"
