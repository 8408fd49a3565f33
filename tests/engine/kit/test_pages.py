"""The examples on the pages about testing, constructs and events run as they are shown."""

import pytest

from sagas.testing import Harness
from tests.engine.pages import blocks, examples, run_test, tests_on

PAGES = ["docs/testing.md", "docs/constructs.md", "docs/events.md"]


@pytest.mark.sqlite
@pytest.mark.parametrize(("path", "name"), [(path, name) for path in PAGES for name in tests_on(path)])
def test_the_page_s_test_passes(path, name, request, db):
    with examples(path) as module:
        run_test(module, name, request)


def test_the_failure_that_the_how_to_shows_is_the_real_one(db):
    [(_, shown)] = blocks("docs/testing.md", "text")
    with examples("docs/testing.md") as module, pytest.raises(AssertionError) as failure:
        module.explore(module.scenario, module.check)
    assert str(failure.value) == shown.strip()


def test_the_transfer_would_be_overdrawn_without_its_locks(request, db):
    with examples("docs/constructs.md") as module, pytest.raises(AssertionError, match="The check failed"):
        start = module.transfer.start
        module.transfer.start = lambda input, lock: start(input)
        run_test(module, "test_money_is_conserved_and_never_overdrawn", request)


@pytest.mark.parametrize(
    ("path", "begin"),
    [
        ("docs/constructs.md", lambda page: page.send("mine", "theirs", -1000)),
        ("docs/adopting.md", lambda page: page.top_up.start({"account": 7, "amount": "-9999"})),
    ],
    ids=["transfer", "top-up"],
)
def test_no_example_moves_a_negative_amount(db, path, begin):
    with examples(path) as module, Harness() as h:
        instance = begin(module)
        h.finish()
    assert instance.state == "COMPENSATED"
