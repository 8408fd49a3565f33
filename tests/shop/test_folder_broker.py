from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from unittest import mock

import pytest
from kombu import Connection

from sagaproject.folder_broker import Channel, Transport


@pytest.fixture
def connect(tmp_path):
    options = dict.fromkeys(["data_folder_in", "data_folder_out", "control_folder"], str(tmp_path))
    Transport.global_state.clear()  # or kombu takes the last folder's bindings for this one's
    with ExitStack() as stack:

        def connect(name="jobs", *bodies):
            connection = stack.enter_context(Connection(transport=Transport, transport_options=options))
            queue = stack.enter_context(connection.SimpleQueue(name, no_ack=True))
            for body in bodies:
                queue.put(body)
            return queue

        yield connect


def drain(queue):
    bodies = []
    with suppress(queue.Empty):
        while True:
            bodies.append(queue.get_nowait().payload)
    return bodies


def test_a_backlog_is_listed_once_and_comes_out_in_order(connect):
    queue = connect("jobs", *range(300))
    with mock.patch.object(Channel, "_messages", autospec=True, side_effect=Channel._messages) as listing:
        assert drain(queue) == list(range(300))
    assert listing.call_count == 2  # the second finds nothing


def test_each_message_goes_to_one_reader(connect):
    readers = [connect("jobs", *range(300)), connect(), connect()]
    with ThreadPoolExecutor() as pool:
        assert sorted(body for bodies in pool.map(drain, readers) for body in bodies) == list(range(300))


def test_queues_are_counted_and_purged_apart(connect):
    jobs, other = connect("jobs", 1, 2), connect("other", 3)
    assert (jobs.qsize(), jobs.clear(), drain(jobs), drain(other)) == (2, 2, [], [3])
