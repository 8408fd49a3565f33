"""Each test runs once for each configuration in its `on` mark, and a configuration's tests share one cluster.

These tests mostly wait, so configurations run side by side (`-n0` turns that off), and so do the tests of one module
that are marked `together`.
"""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from tempfile import TemporaryDirectory

import pytest
from django.db import connections

AT_ONCE = 8  # fewer than a worker's processes, so that steps which hang leave some for the sweep


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config):
    if config.option.numprocesses is None and not hasattr(config, "workerinput"):
        config.option.numprocesses = 7  # one for each configuration
    config.option.dist, config.option.loadgroup = "loadgroup", hasattr(config, "workerinput")
    return (yield)


def pytest_configure(config):
    config.addinivalue_line("markers", "on(*names): the configurations to run on; by default the four main ones")
    config.addinivalue_line("markers", "together: harms no other saga, so it runs at the same time as its module")


def pytest_generate_tests(metafunc):
    from testbed.cluster import FOUR

    mark = metafunc.definition.get_closest_marker("on")
    names = mark.args if mark else FOUR
    metafunc.parametrize("name", [pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in names])


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.callspec.params["name"])


@pytest.fixture(scope="session")
def clusters(django_db_blocker):
    """Returns the cluster of that name, after stopping any other."""
    from testbed.cluster import Cluster

    running = {}

    def get(name):
        if name not in running:
            stack.close()
            running.clear()
            running[name] = stack.enter_context(Cluster(stack.enter_context(TemporaryDirectory()), name))
            running[name].started = {}
        return running[name]

    with django_db_blocker.unblock(), ExitStack() as stack:
        yield get


@pytest.fixture(autouse=True)
def cluster(clusters, name, request):
    cluster = clusters(name)
    if request.node not in cluster.started:
        cluster.run_as_usual()
    yield cluster
    connections.close_all()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and "cluster" in (item.funcargs or ()):
        report.sections.append(("The end of each log", item.funcargs["cluster"].logs()))
    return report


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if not pyfuncitem.get_closest_marker("together"):
        return None
    cluster = pyfuncitem.funcargs["cluster"]

    def call(item):
        given = pyfuncitem.funcargs | item.callspec.params
        try:
            item.obj(**{name: given[name] for name in item._fixtureinfo.argnames})
        finally:
            connections.close_all()

    if pyfuncitem not in cluster.started:
        with ThreadPoolExecutor(AT_ONCE) as pool:
            for item in pyfuncitem.session.items:
                alike = item.module is pyfuncitem.module and item.callspec.params["name"] == cluster.name
                if alike and item.get_closest_marker("together"):
                    cluster.started[item] = pool.submit(call, item)
    cluster.started[pyfuncitem].result()
    return True
