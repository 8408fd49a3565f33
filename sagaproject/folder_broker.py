"""The broker when there is no Redis: kombu's filesystem transport, with a folder for each queue.

kombu's own lets a worker read half a message, and lists the whole backlog for each message that it takes.
"""

import time
import uuid
from contextlib import suppress
from pathlib import Path
from queue import Empty
from typing import Any

from kombu.transport import filesystem
from kombu.utils.json import dumps, loads


class Channel(filesystem.Channel):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._listed: dict[str, list[Path]] = {}  # by queue, newest first

    def _folder(self, queue: str) -> Path:
        return Path(self.data_folder_in, f"{queue}.queue")

    def _messages(self, queue: str) -> list[Path]:
        return list(self._folder(queue).glob("*.msg"))

    def _put(self, queue: str, message: Any, **options: Any) -> None:  # type: ignore[override]
        draft = self._folder(queue) / f"{time.time_ns()}_{uuid.uuid4()}"
        draft.parent.mkdir(exist_ok=True)
        draft.write_text(dumps(message))
        draft.rename(f"{draft}.msg")

    def _get(self, queue: str) -> Any:  # type: ignore[override]
        listed = self._listed[queue] = self._listed.get(queue) or sorted(self._messages(queue), reverse=True)
        while listed:
            message = listed.pop()
            with suppress(FileNotFoundError):  # of several readers, the one that deletes it has it
                text = message.read_text()
                message.unlink()
                return loads(text)
        raise Empty

    def _size(self, queue: str) -> int:
        return len(self._messages(queue))

    def _purge(self, queue: str) -> int:
        messages = self._messages(queue)
        for message in messages:
            message.unlink(missing_ok=True)
        return len(messages)


class Transport(filesystem.Transport):
    Channel = Channel
