import logging
import re
import shlex

import pytest
from django.core import checks
from django.core.management import CommandError

from sagas.monitoring.logs import SagaFilter
from sagas.signals import saga_failed
from tests.engine.console.helpers import spend
from tests.engine.pages import ROOT, blocks, examples


def test_the_monitoring_page_works_as_written_and_lists_every_metric(settings, client, stuck, caplog):
    with examples("docs/monitoring.md") as page:
        settings.SAGAS, settings.ROOT_URLCONF = page.SAGAS, tuple(page.urlpatterns)
    try:
        instance = stuck("order-1")
    finally:
        saga_failed.disconnect(page.tell_the_pager)
    assert not checks.run_checks(tags=["sagas"])
    assert "checkout order-1 needs a person" in caplog.text

    assert page.LOGGING["filters"]["saga"]["()"] == f"{SagaFilter.__module__}.SagaFilter"
    formatter = logging.Formatter(page.LOGGING["formatters"]["saga"]["format"])
    assert formatter.format(caplog.records[0]).startswith(f"WARNING [{instance.id} ship 1]")

    served = client.get("/sagas/metrics", headers={"Authorization": f"Bearer {page.SAGAS['METRICS_TOKEN']}"}).text
    documented = re.findall(r"^\| `(sagas_\w+)` \|", (ROOT / "docs/monitoring.md").read_text(), re.MULTILINE)
    assert sorted(documented) == sorted(re.findall(r"# TYPE (\w+)", served))


def test_the_commands_run_as_written(cli, h, stuck):
    instance = stuck("order-1042")
    h.fail("charge", times=2, compensation=True)
    ((_, session),) = blocks("docs/operating.md", "console")
    status, *others = (shlex.split(line)[3:] for line in session.splitlines())
    with pytest.raises(CommandError, match="problems"):
        cli(*status)
    for arguments in others:
        assert cli(*arguments)
        spend(h, 5)
    assert instance.state == "COMPENSATED"
