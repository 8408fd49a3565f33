"""Redis, on which a queue is a list that workers pop from the right."""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

from sagas.transport import celery_internals
from sagas.transport.brokers.base import TIMEOUT, Broker, TakenMessage

# It stops at the first message for another task, so no task of the host's leaves the queue or is overtaken in it.
TAKE = """
local wanted, taken = {}, {}
for position = 2, #ARGV do wanted[ARGV[position]] = true end
for position = 1, ARGV[1] do
    local message = redis.call('LINDEX', KEYS[1], -1)
    if not message or #message > 50000 then break end  -- too long for a link, and slow to parse
    local _, task = pcall(function() return cjson.decode(message).headers.task end)
    if not wanted[task] then break end
    taken[position] = redis.call('RPOP', KEYS[1])
end
return taken
"""


class Redis(Broker):
    can_take_from_backlog = True
    transport_options = {
        "max_retries": 0,
        "socket_timeout": TIMEOUT,
        "socket_connect_timeout": TIMEOUT,
        "retry_on_timeout": False,
    }

    @cached_property
    def client(self) -> Any:
        return celery_internals.redis_client(self.channel)

    def take(self, queue: str, tasks: Collection[str], count: int) -> list[TakenMessage]:
        raw_messages = self.client.register_script(TAKE)([queue], (count, *tasks))
        taken = []
        for position, raw in enumerate(raw_messages):
            try:
                taken.append(TakenMessage(raw, celery_internals.request_from_redis(self.app, self.channel, raw)))
            except Exception:  # the worker's parent knows how to report it
                self.put_back(queue, raw_messages[position:])
                break
        return taken

    def put_back(self, queue: str, raw_messages: Sequence[bytes]) -> None:
        self.client.rpush(queue, *reversed(raw_messages))
