"""Runs a page's Python examples, so that the docs cannot drift from the code.

The blocks fenced as `python` run in order, in one module, and a traceback names the page and its line.
Fence a fragment that is not meant to run as `py`.
"""

import inspect
import re
import sys
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from unittest import mock

from sagas.definition.registry import registry

ROOT = Path(__file__).parents[2]


def blocks(page, language="python"):
    """Each block in that language, as (the number of lines before it, its text)."""
    text = (ROOT / page).read_text()
    found = re.finditer(rf"^```{language}\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)
    return [(text.count("\n", 0, block.start(1)), block[1]) for block in found]


@contextmanager
def examples(page, **given):
    """Run the page's blocks with the `given` names defined, and yield its module. Its sagas last for the block."""
    module = ModuleType("examples")
    vars(module).update(given)
    with mock.patch.dict(registry, clear=True):
        sys.modules[module.__name__] = module  # where dataclasses and pydantic look for a class's globals
        try:
            found = blocks(page)
            assert found, f"{page} has no Python examples."
            for before, code in found:
                exec(compile("\n" * before + code, ROOT / page, "exec"), vars(module))
            yield module
        finally:
            del sys.modules[module.__name__]


def tests_on(page):
    """The names of the tests that the page shows, for `pytest.mark.parametrize`."""
    return [name for _, code in blocks(page) for name in re.findall(r"^def (test_\w+)", code, re.MULTILINE)]


tests_on.__test__ = False


def run_test(module, name, request):
    """Call one of the page's tests with the fixtures that it asks for."""
    test = getattr(module, name)
    test(*map(request.getfixturevalue, inspect.signature(test).parameters))
