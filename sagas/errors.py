"""The exceptions that cross the engine's boundary."""


class Reject(Exception):
    """Raised by a step to say "refused, and I changed nothing". It is not retried."""

    def __init__(self, reason: str = "rejected") -> None:
        super().__init__(reason)
        self.reason = str(reason) or "rejected"


class Abandoned(Exception):
    """The engine has given this attempt up. Stop, and let the exception through."""


class KeyConflict(Exception):
    """A saga was already started under this key, with another input."""


class NotAllowed(Exception):
    """The saga's present state does not permit what an operator asked for."""


class InvalidValue(ValueError):
    """An input, result, payload or name does not validate or cannot be stored."""


class DefinitionError(ValueError):
    """A saga is defined in a way that could not keep the engine's promises."""


class UnreadableSaga(ValueError):
    """A saga's stored plan or progress cannot be read."""


class NewerFormat(UnreadableSaga):
    """A newer release wrote the saga, and it is left for that release."""


class StepFailed(Exception):
    """What Celery sees of an attempt's error: a summary that any result backend can store."""


class StepRejected(StepFailed):
    """What Celery sees of a `Reject`."""
