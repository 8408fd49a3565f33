"""What can go wrong with one call, and how to say it."""

from dataclasses import dataclass
from enum import StrEnum


class InjectedError(Exception):
    """The error that the test kit raises in a step's place."""


class Crash(BaseException):
    """Passes through the engine as a killed process does: nothing is recorded."""


class FaultKind(StrEnum):
    NONE = ""
    ERROR_AFTER = "error-after"
    ERROR_BEFORE = "error-before"
    CRASH_AFTER = "crash-after"
    CRASH_BEFORE = "crash-before"
    LATE_RESULT = "late-result"
    LATE_EFFECT = "late-effect"
    UNREPORTED = "unreported"


@dataclass(frozen=True)
class Fault:
    kind: FaultKind = FaultKind.NONE
    error: BaseException | None = None

    def exception(self) -> BaseException:
        return (self.error or InjectedError("The test made this attempt fail.")).with_traceback(None)


PLAIN_WORDS = {
    FaultKind.ERROR_AFTER: "took effect, then its reply was lost",
    FaultKind.ERROR_BEFORE: "failed before it took effect",
    FaultKind.CRASH_AFTER: "took effect, then its worker died",
    FaultKind.CRASH_BEFORE: "never ran, because its worker died",
    FaultKind.LATE_RESULT: "took effect, but answered only after its timeout",
    FaultKind.LATE_EFFECT: "hung past its timeout, and took effect later",
    FaultKind.UNREPORTED: "hung past its timeout, took effect later, and never answered",
}
ATOMIC_WORDS = {
    **PLAIN_WORDS,
    FaultKind.ERROR_AFTER: "ran, then an error rolled its transaction back",
    FaultKind.CRASH_AFTER: "ran, then its worker died before the checkpoint",
    FaultKind.LATE_RESULT: "ran past its timeout, so its transaction was rolled back",
}
