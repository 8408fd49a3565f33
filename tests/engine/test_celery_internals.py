"""One test for each thing in `sagas.transport.celery_internals`. It fails if Celery or kombu changes that thing."""

import inspect
import os
from types import SimpleNamespace
from unittest import mock

import kombu
import pytest
from celery import Celery, beat, signals
from celery.concurrency import asynpool, prefork
from celery.fixups.django import DjangoWorkerFixup
from celery.worker.consumer import Consumer
from kombu.exceptions import OperationalError

from sagas.transport import celery_internals as internals


@pytest.fixture
def app(request):
    with Celery("internals", broker="memory://", set_as_current=False, fixups=[]) as app:
        app.conf.task_default_queue = request.node.name
        yield app


def take_message(app):
    with app.connection_for_read() as connection:
        return connection.default_channel.basic_get(app.conf.task_default_queue, no_ack=True)


def request_for(task, **more):
    parent = SimpleNamespace(id="parent-id", root_id="root-id")
    return internals.new_request(task.name, "task-id", (), parent, delivery_info={}, **more)


def test_the_tracer_sends_signals_and_calls_errbacks(app):
    seen = []

    @app.task(shared=False, bind=True)
    def failing(task):
        seen.append((task.request.id, task.request.parent_id, task.request.root_id))
        raise KeyError

    @app.task(shared=False)
    def errback(request, error, traceback):
        seen.append((request.id, type(error)))

    def after(state, **kwargs):
        seen.append(state)

    signals.task_postrun.connect(after, sender=app.tasks[failing.name])
    traced = internals.run_task(app, request_for(failing, errbacks=[errback.s()]))
    assert seen == [("task-id", "parent-id", "root-id"), ("task-id", KeyError), "FAILURE"]
    assert (traced.state, traced.result) == ("FAILURE", "KeyError()")


@pytest.mark.parametrize("ends_its_chain", [True, False])
def test_a_task_decides_whether_its_chain_goes_on(app, ends_its_chain):
    @app.task(shared=False, bind=True, base=internals.TaskWithOwnRequest)
    def link(task):
        later_links = internals.detach_chain(task.request)
        if not ends_its_chain:
            internals.attach_chain(task.request, later_links)
        return 7

    traced = internals.run_task(app, request_for(link, chain=[link.si()]))
    assert (traced.state, traced.result, type(traced.seconds)) == ("SUCCESS", "7", float)
    assert (take_message(app) is None) == ends_its_chain


@pytest.mark.parametrize("stores", [True, False])
def test_a_task_that_ignores_results_may_store_one_error(app, stores):
    app.conf.result_backend = "cache+memory://"

    @app.task(shared=False, bind=True, base=internals.TaskWithOwnRequest, ignore_result=True)
    def failing(task):
        if stores:
            internals.store_this_result(task.request)
        raise KeyError

    app.backend.forget("task-id")
    internals.run_task(app, request_for(failing, ignore_result=True))
    assert app.AsyncResult("task-id").state == ("FAILURE" if stores else "PENDING")


def test_a_message_says_which_queue_it_came_from(app):
    app.send_task("far")
    assert internals.queue_of(take_message(app)) == app.conf.task_default_queue


@pytest.mark.parametrize("keep", [True, False])
def test_the_fix_up_leaves_the_connections_of_a_marked_task_alone(app, keep):
    task, fix_up = SimpleNamespace(request=SimpleNamespace()), DjangoWorkerFixup(app)
    internals.keep_db_connections(task.request, keep)
    with mock.patch.object(fix_up, "close_database") as close:
        fix_up.on_task_prerun(task)
        fix_up.on_task_postrun(task)
    assert close.call_count == (0 if keep else 2)


@pytest.mark.parametrize(
    ("enabled", "groups", "on"), [(True, None, True), (True, ["worker"], False), (False, None, False)]
)
def test_a_request_says_whether_task_events_are_on(app, enabled, groups, on):
    @app.task(shared=False)
    def task():
        pass

    task.delay()
    with (
        app.connection_for_write() as connection,
        app.events.Dispatcher(connection, enabled=enabled, groups=groups) as eventer,
    ):
        request = internals.RequestThatKnowsOfEvents(take_message(app), app=app, task=task, eventer=eventer)
    assert internals.are_events_on(request.request_dict) == on


def test_a_published_message_is_what_send_task_sends_and_leaves_the_backend_alone(app):
    route = internals.route(app, "far", "", {})
    with app.producer_or_acquire() as producer, mock.patch.object(app.backend, "on_task_call") as called:
        internals.publish(app, producer, "far", (1,), {"a": 2}, route, shadow="near")
        assert not called.called
    app.send_task("far", (1,), {"a": 2}, shadow="near")
    ours, theirs = take_message(app), take_message(app)
    assert (ours.decode(), ours.headers.keys(), ours.headers["shadow"]) == (
        theirs.decode(),
        theirs.headers.keys(),
        "near",
    )


@pytest.mark.servers
def test_an_item_of_a_redis_queue_becomes_the_request_that_was_sent(app):
    app.conf.update(broker_url=os.environ["TEST_REDIS_URL"], broker_transport_options={"global_keyprefix": "host:"})
    sent = app.send_task("far", (1,), link_error=app.signature("errback"))
    with app.connection_for_write() as connection:
        raw = internals.redis_client(connection.default_channel).rpop(app.conf.task_default_queue)
        request = internals.request_from_redis(app, connection.default_channel, raw)
    assert (request["id"], request["task"], request["args"]) == (sent.id, "far", [1])
    assert request["errbacks"][0]["task"] == "errback"


def test_a_connection_is_retried_every_2_seconds_for_as_long_as_it_would_have_been():
    def pauses(prompt):
        connection, waited = kombu.Connection("memory://"), []
        if prompt:
            internals.reconnect_promptly(connection)
        refused = mock.patch.object(connection, "_establish_connection", side_effect=connection.connection_errors[0])
        with refused, mock.patch("kombu.utils.functional.sleep"), pytest.raises(OperationalError):
            connection.ensure_connection(lambda error, pause: waited.append(pause), 20)
        return waited

    assert set(pauses(prompt=True)) == {2}
    assert sum(pauses(prompt=True)) == pytest.approx(sum(pauses(prompt=False)), rel=0.05)


def test_the_consumer_and_beat_connect_through_what_is_wrapped(app, tmp_path):
    consumer = Consumer(on_task_request=None, app=app, timer=mock.Mock(), controller=mock.Mock())
    internals.Reconnect(consumer)
    with consumer.connect() as connection:
        assert {"ensure_connection", "close"} <= vars(connection).keys()
    assert "ensure_connection" not in vars(app.connection_for_write()), "the host's other connections are left alone"

    service = beat.Service(app, scheduler_cls=beat.Scheduler)
    with mock.patch.object(internals.connection_of_beat(service), "ensure_connection") as ensure:
        service.scheduler.producer  # noqa: B018
    assert ensure.called


def test_a_connection_that_fails_as_it_closes_twice_raises_nothing():
    connection = kombu.Connection("memory://")
    internals.close_quietly(connection)
    with mock.patch.object(connection, "_close", side_effect=AttributeError) as close:
        connection.close()
    assert close.called


def test_the_pool_still_keeps_its_handle_on_each_process_where_it_is_looked_for():
    """tests/workers/test_outages.py shows the crash itself, on a real worker."""
    assert "_sentinel_poll = " in inspect.getsource(asynpool.AsynPool)
    assert "self._pool = " in inspect.getsource(prefork.TaskPool)
    dying, healthy = SimpleNamespace(_sentinel_poll=None), SimpleNamespace(_sentinel_poll=7)
    internals.forget_dying_processes(SimpleNamespace(_pool=SimpleNamespace(_pool=[dying, healthy])))
    assert (vars(dying), vars(healthy)) == ({}, {"_sentinel_poll": 7})
