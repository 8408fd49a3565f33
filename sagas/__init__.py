"""Sagas for Django and Celery: each ends completed, fully undone, or in front of a person."""

from sagas.context import Context
from sagas.core.plan import Retry
from sagas.errors import Abandoned, DefinitionError, InvalidValue, KeyConflict, NotAllowed, Reject
from sagas.saga import Saga
from sagas.steps import Child, Parallel, Remote, Sleep, Step, WaitFor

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
