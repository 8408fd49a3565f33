"""Sagas for Django and Celery: each ends completed, fully undone, or in front of a person."""

from sagas.core.retry import Retry
from sagas.definition.context import Context
from sagas.definition.steps import Child, Parallel, Remote, Sleep, Step, WaitFor
from sagas.errors import Abandoned, DefinitionError, InvalidValue, KeyConflict, NotAllowed, Reject
from sagas.saga import Saga

__all__ = [
    "Abandoned",
    "Child",
    "Context",
    "DefinitionError",
    "InvalidValue",
    "KeyConflict",
    "NotAllowed",
    "Parallel",
    "Reject",
    "Remote",
    "Retry",
    "Saga",
    "Sleep",
    "Step",
    "WaitFor",
]
