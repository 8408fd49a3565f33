"""Users' functions. One whose body did not run must never count as having run.

What can be told from the function is refused when it is defined. A decorator can hide that, so the result of each call
is checked too.
"""

import inspect
from collections.abc import Callable, Iterable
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
    return refuse_deferred_work(function(*arguments), function)


def refuse_deferred_work(result: Any, function: object) -> Any:
    """Return a call's result, or raise `DefinitionError` if it, or an item of it, is only a promise of work."""
    result = _awaited(result)
    items = [_awaited(item) for item in _items(result)]
    _refuse(function, [item for item in items if _is_suspended(item) or _is_uncalled(item)])
    if isinstance(result, dict):  # a generator or a signature may be data there
        _refuse(function, [value for value in result.values() if inspect.isawaitable(value)])
    return result


def finished_action_result(result: Any, function: object) -> Any:
    """Return what to store as an action's result. A generator is run to its end, as a list; other deferred work, such
    as a coroutine or an unsent signature, raises `DefinitionError`.
    """
    result = _awaited(result)
    if isinstance(result, LAZY_ITERATORS):
        result = list(islice(result, values.MAX_BYTES))  # more than that could not be stored
    if not isinstance(result, list | tuple | set):
        return refuse_deferred_work(result, function)
    _refuse(function, [item for item in result if _is_uncalled(item)])
    return result


def require_body_ran(result: Any, function: object) -> Any:
    """For a function that may return anything at all, as long as it is not itself async or a generator."""
    _refuse(function, [result] if _is_suspended(result) else [])
    return result


def _awaited(value: Any) -> Any:
    while isinstance(value, Future):
        value = value.result()
    return value


def _items(result: Any) -> Iterable[Any]:
    return result if isinstance(result, list | tuple | set) else [result]


def _refuse(function: object, promises: list[Any]) -> None:
    for promise in promises:
        if inspect.iscoroutine(promise):
            promise.close()  # or Python warns of it too, some time later
    if promises:
        raise DefinitionError(
            f"{getattr(function, '__name__', 'The function')} returned a {type(promises[0]).__name__}, so its work has "
            "not been done. Make it a plain function that does the work before it returns."
        )


def _is_suspended(value: object) -> bool:
    value = getattr(value, "gen", value) if type(value).__module__ == "contextlib" else value  # @contextmanager
    return inspect.isawaitable(value) or inspect.isasyncgen(value) or isinstance(value, LAZY_ITERATORS)


def _is_uncalled(value: object) -> bool:
    return isinstance(value, FunctionType | BuiltinFunctionType | MethodType | partial | Signature | Task)
