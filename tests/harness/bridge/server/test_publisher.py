import asyncio
import json

import pytest

from harness.bridge.server import publisher as publisher_module
from harness.bridge.server.event_log import EventLog
from harness.bridge.server.publisher import Publisher


class Subscriber:
    """Keeps the types of the frames of each write."""

    is_open = True
    congested = False

    def __init__(self):
        self.writes = asyncio.Queue()

    def send(self, lines):
        self.writes.put_nowait([json.loads(line)["type"] for line in lines])


@pytest.fixture
async def publisher(tmp_path):
    publisher = Publisher(EventLog(str(tmp_path / "log"), replay=False))
    publisher.restart(Subscriber())
    return publisher


async def test_the_frames_that_open_a_turn_are_logged_at_once_and_sent_with_the_next(publisher, tmp_path, monkeypatch):
    monkeypatch.setattr(publisher_module, "OPENING_SECONDS", 3600)
    publisher.emit({"type": "bridge-thread", "threadId": "t"})
    publisher.emit({"type": "stream-start"})
    for _ in range(5):
        await asyncio.sleep(0)
    assert (tmp_path / "log").read_text().count("\n") == 2
    publisher.emit({"type": "text-start", "id": "a"})
    assert await publisher.subscriber.writes.get() == ["bridge-thread", "stream-start", "text-start"]


async def test_the_frames_that_open_a_turn_are_sent_even_if_none_follows(publisher):
    publisher.emit({"type": "stream-start"})
    assert await publisher.subscriber.writes.get() == ["stream-start"]
