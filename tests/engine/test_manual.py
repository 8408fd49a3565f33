"""The README's and the adoption guide's examples run, and the manual's links lead somewhere."""

import re

import pytest
from django.contrib.auth.models import User

from sagas.testing import Harness
from tests.engine.pages import ROOT, examples, run_test, tests_on


def test_the_readmes_saga_keeps_a_paid_account_and_removes_an_unpaid_one(db):
    with examples("README.md") as page, Harness() as h:
        unpaid = page.signup.start({"name": "new", "card": "expired"}, key="request-1")
        paid = page.signup.start({"name": "paying", "card": "good"})
        h.run()
    assert (unpaid.state, unpaid.reason, paid.state) == ("COMPENSATED", "payment_failed", "COMPLETED")
    assert [user.username for user in User.objects.all()] == ["paying"]


@pytest.mark.parametrize("name", tests_on("docs/adopting.md"))
def test_the_adoption_guide(name, request):
    with examples("docs/adopting.md") as page:
        run_test(page, name, request)


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
