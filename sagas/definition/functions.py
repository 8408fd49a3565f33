"""Users' functions. One whose body did not run must never count as having run.

What can be told from the function is refused when it is defined. A decorator can hide that, so the result of each call
is checked too.
"""

import inspect
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from itertools import chain, islice, starmap
from types import BuiltinFunctionType, FunctionType, GeneratorType, MethodType
from typing import Any

from celery import Task
from celery.canvas import Signature

from sagas.errors import DefinitionError
from sagas.serialization import values

LAZY_ITERATORS = (GeneratorType, map, filter, zip, enumerate, chain, islice, starmap)


def check_function(function: object, what: str, takes: str = "ctx", *, may_yield: bool = False) -> None:
    if function is None:
        return
    if not callable(function):
        raise DefinitionError(f"{what} must be a function that takes {takes}, not {function!r}. Pass it uncalled.")
    refuse_celery_task(function, what)
    if (inspect.isclass(function) and function.__module__ != "builtins") or not function:
        raise DefinitionError(f"{what} is a class, or an object that counts as false. Call it from a plain function.")
    for body in (function, type(function).__call__):
        is_async = inspect.iscoroutinefunction(body) or inspect.isasyncgenfunction(body)
        if is_async or (inspect.isgeneratorfunction(body) and not may_yield):
            raise DefinitionError(
                f"{what} is async or a generator, so calling it does nothing. Wrap it in a plain def."
            )
    if inspect.isfunction(function):
        try:
            inspect.signature(function, follow_wrapped=False).bind(None)
        except TypeError:
            raise DefinitionError(f"{what} must take one argument, {takes}.") from None


def refuse_celery_task(function: Any, what: str) -> None:
    """Called as a function, a task would run inline, with `ctx` for its first argument and none of its options."""
    while isinstance(function, partial):
        function = function.func
    if inspect.ismethod(function) and function.__name__ in ("delay", "apply_async", "apply", "s", "si", "signature"):
        function = function.__self__
    if isinstance(function, Task | Signature):
        raise DefinitionError(
            f'{what} is the Celery task "{function.name}". To send it as a step, use Remote("{function.name}", '
            "kwargs=...); to run it here, call it from a plain function."
        )


def call(function: Callable[..., object], *arguments: object) -> Any:
    return finished(function(*arguments), function)


def finished(result: Any, function: object, *, may_yield: bool = False, any_value: bool = False) -> Any:
    """Return a call's result, or raise `DefinitionError` if it is only a promise of work.

    With `may_yield` a generator is run, and gives a list. With `any_value` only the result itself is looked at.
    """
    while isinstance(result, Future):
        result = result.result()
    if may_yield and isinstance(result, LAZY_ITERATORS):
        result = list(islice(result, values.MAX_BYTES))  # more than that could not be stored
    if any_value:
        unrun = [result] if _is_suspended(result) else []
    else:
        parts = result if isinstance(result, list | tuple | set) else [result]
        unrun = [part for part in parts if _is_uncalled(part)]
        if parts is result and may_yield:  # storing it runs its generators, and refuses whatever else is suspended
            parts = []
        parts = [part.result() if isinstance(part, Future) else part for part in parts]
        unrun += [part for part in parts if _is_suspended(part)]
        if isinstance(result, dict):  # a generator or a signature may be data there
            unrun += [part for part in result.values() if inspect.isawaitable(part)]
    for part in unrun:
        if inspect.iscoroutine(part):
            part.close()  # or Python warns of it too, some time later
    if unrun:
        raise DefinitionError(
            f"{getattr(function, '__name__', 'The function')} returned a {type(unrun[0]).__name__}, so its work has "
            "not been done. Make it a plain function that does the work before it returns."
        )
    return result


def _is_suspended(value: object) -> bool:
    value = getattr(value, "gen", value) if type(value).__module__ == "contextlib" else value  # @contextmanager
    return inspect.isawaitable(value) or inspect.isasyncgen(value) or isinstance(value, LAZY_ITERATORS)


def _is_uncalled(value: object) -> bool:
    return isinstance(value, FunctionType | BuiltinFunctionType | MethodType | partial | Signature | Task)
