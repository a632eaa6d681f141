import json

import pytest

from harness.bridge.host.inbox import Inbox
from harness.errors import BridgeError, ProtocolError


def frames(*numbers):
    return [json.dumps({"type": "text-delta", "id": "t", "delta": "x", "seq": seq}).encode() for seq in numbers]


async def numbers(inbox):
    return [event.seq for event in await inbox.take()]


async def test_duplicates_are_dropped():
    inbox = Inbox(1, print)
    inbox.put(frames(1, 2, 3, 2, 4))
    assert await numbers(inbox) == [2, 3, 4]


async def test_a_gap_is_reported_in_its_place():
    inbox = Inbox(0, print)
    inbox.put(frames(1, 5))
    assert await numbers(inbox) == [1]
    with pytest.raises(ProtocolError, match="2 to 4 are missing"):
        await inbox.take()


async def test_a_malformed_frame_is_one_fault_and_not_also_a_gap():
    inbox = Inbox(0, print)
    inbox.put([b'{"type":"text-delta","seq":1}', *frames(2)])
    with pytest.raises(ProtocolError, match="malformed text-delta"):
        await inbox.take()
    assert await numbers(inbox) == [2]


async def test_events_come_before_the_failure_that_followed_them():
    inbox = Inbox(0, print)
    inbox.put(frames(1))
    inbox.fail(BridgeError("gone"))
    assert await numbers(inbox) == [1]
    with pytest.raises(BridgeError, match="gone"):
        await inbox.take()
