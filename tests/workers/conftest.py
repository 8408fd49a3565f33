"""A test that uses `cluster` runs once for each configuration in its `on` mark.

Within a module, the tests of one configuration share a cluster and run one after another. They mostly wait, so
`python -m tests` runs several such groups side by side. Pass it `-- -n0` to run one at a time.
"""

from tempfile import TemporaryDirectory

import pytest
from django.db import connections

from testbed.configurations import MAIN_CONFIGURATIONS

CLUSTER = pytest.StashKey()


def pytest_generate_tests(metafunc):
    if "shared_cluster" not in metafunc.fixturenames:
        return
    on = metafunc.definition.get_closest_marker("on")
    cases = []
    for name in on.args if on else MAIN_CONFIGURATIONS:
        marks = [pytest.mark.xdist_group(f"{metafunc.module.__name__}-{name}")]
        if name != "recommended":
            marks.append(pytest.mark.slow)  # `make test` has time for one configuration
        cases.append(pytest.param(name, marks=marks))
    metafunc.parametrize("shared_cluster", cases, indirect=True, scope="module")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Keep each group's tests together, so that its cluster starts once."""

    def group(item):
        return [mark.args for mark in item.iter_markers("xdist_group")]

    items.sort(key=group)


@pytest.fixture(scope="module")
def shared_cluster(request, django_db_blocker):
    from testbed.cluster import Cluster  # it imports models, so Django must be set up first

    with django_db_blocker.unblock(), TemporaryDirectory() as folder, Cluster(folder, request.param) as cluster:
        yield cluster


@pytest.fixture
def cluster_as_left(shared_cluster, request):
    """With whatever the last test left running. If this test fails, its report shows the processes' logs."""
    request.node.stash[CLUSTER] = shared_cluster
    yield shared_cluster
    connections.close_all()


@pytest.fixture
def cluster(cluster_as_left):
    """PostgreSQL, Redis, one worker and one beat, all running, whatever the last test did to them."""
    cluster_as_left.run_as_usual()
    return cluster_as_left


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and CLUSTER in item.stash:
        report.sections.append(("The end of each log", item.stash[CLUSTER].logs()))
    return report
