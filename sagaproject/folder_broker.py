"""The broker when there is no Redis: kombu's filesystem transport, with messages that appear whole."""

import time
import uuid
from pathlib import Path
from typing import Any

from kombu.transport import filesystem
from kombu.utils.json import dumps


class Channel(filesystem.Channel):
    def _put(self, queue: str, message: Any, **options: Any) -> None:  # type: ignore[override]
        # kombu writes in place and reads without the lock, so a worker can read half a message and exit.
        draft = Path(self.data_folder_out, f"{time.time_ns()}_{uuid.uuid4()}")
        draft.write_text(dumps(message))
        draft.rename(f"{draft}.{queue}.msg")


class Transport(filesystem.Transport):
    Channel = Channel
