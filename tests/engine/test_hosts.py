"""Other people's layouts and tasks."""

import pytest
from celery import Celery, current_app

from sagas import Remote, Saga, Step
from sagas.apps import import_definitions
from sagas.definition.registry import registry
from tests.engine.behaviour.conftest import own_registry  # noqa: F401

DEFINITION = "from sagas import Saga, Sleep\nSaga({!r}, Sleep('nap', 1))"


def test_a_package_of_sagas_is_found_whole_but_for_its_tests(tmp_path, monkeypatch):
    for path in ("__init__", "billing", "trips/__init__", "trips/hotels", "tests", "test_billing", "testimonials"):
        file = tmp_path / f"host_sagas/{path}.py"
        file.parent.mkdir(exist_ok=True)
        file.write_text(DEFINITION.format(path.replace("/", ".")))
    monkeypatch.syspath_prepend(tmp_path)
    import_definitions("host_sagas")
    assert sorted(registry) == ["__init__", "billing", "testimonials", "trips.__init__", "trips.hotels"]


@pytest.fixture
def app():
    before = current_app._get_current_object()
    with Celery("host", broker="memory://", fixups=[]) as app:
        app.conf.task_default_queue = "host-default"
        yield app
    before.set_current()


def take_message(app, queue):
    with app.connection_for_read() as connection:
        return connection.default_channel.basic_get(queue, no_ack=True)


@pytest.mark.filterwarnings("ignore::celery.exceptions.CDeprecationWarning")  # as hosts' tasks still have them
@pytest.mark.parametrize("by", ["task", "name"])
@pytest.mark.parametrize(("queue", "sent_to"), [(None, "host-gpu"), ("host-chosen", "host-chosen")])
def test_a_remote_task_goes_where_its_own_options_say(transactional_db, app, by, queue, sent_to):
    @app.task(name="host.render", queue="host-gpu", priority=3, shared=False)
    def render():
        pass

    saga = Saga("s", Step(Remote(render if by == "task" else "host.render", queue=queue)))
    instance = saga.start()
    link = take_message(app, "host-default")
    app.tasks[link.headers["task"]].apply(link.decode()[0], throw=True)

    sent = take_message(app, sent_to)
    assert (sent.headers["task"], sent.properties["priority"]) == ("host.render", 3)
    instance.refresh_from_db()
    assert [(step.name, step.state) for step in instance.steps] == [("host.render", "running")]
