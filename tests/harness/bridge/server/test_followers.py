import json

from harness.bridge.server.event_log import EventLog
from harness.bridge.server.publisher import Publisher


class Socket:
    is_open = True

    def __init__(self, handle="h", congested=False):
        self.handle, self.congested, self.frames = handle, congested, []

    def send(self, lines):
        self.frames += map(json.loads, lines)

    def close(self, *reason):
        self.is_open = False

    close_as_taken_over = close


def play(publisher, subscriber, note, text):
    publisher.restart(subscriber, note)
    for _ in range(4):
        publisher.emit({"type": "text-delta", "id": "a", "delta": text * 200_000})
    publisher.flush()


async def test_a_follower_that_lags_holds_nobody_back_and_gets_its_turn_after_the_next_has_begun(tmp_path):
    publisher = Publisher(EventLog(str(tmp_path / "log"), replay=False))
    host, slow, late = Socket(), Socket(congested=True), Socket()
    play(publisher, host, {"id": "one"}, "1")
    publisher.follow(slow, "one", 0)
    play(publisher, host, {"id": "two"}, "2")
    publisher.follow(late, "one", 0)
    await publisher.drain()
    slow.congested = False
    publisher.flush()
    assert (slow.frames, slow.is_open, late.frames) == (host.frames[:5], False, [])
    publisher.followers.remove(slow)


async def test_a_turn_with_notes_outlasts_one_without_and_a_host_that_names_no_handle_gets_no_note(tmp_path):
    publisher = Publisher(EventLog(str(tmp_path / "log"), replay=False))
    play(publisher, Socket(), {"id": "one"}, "1")
    publisher.subscribe(upstream := Socket(handle=None), 0)
    assert [frame["seq"] for frame in upstream.frames] == [2, 3, 4, 5]
    play(publisher, upstream, None, "2")
    assert EventLog(str(tmp_path / "last-turn.ndjson"), replay=True).turn_id == "one"
    play(publisher, upstream, {"id": "three"}, "3")
    assert not (tmp_path / "last-turn.ndjson").exists()
