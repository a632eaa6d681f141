"""The guest's stream, with no socket. Its peer may send anything."""

import asyncio
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mock_sandbox.engines.docker_stream import AttachedStream
from mock_sandbox.gateway import Gateway
from mock_sandbox.guest import link as wire
from mock_sandbox.guest.link import CHUNK, WINDOW, ChannelError, Link
from mock_sandbox.supervisor.egress import serve_guest


class Transport(asyncio.WriteTransport):
    def __init__(self, deliver=None):
        self.sent = bytearray()
        self.deliver = deliver
        self.aborted = False

    def write(self, data):
        self.sent += data
        if self.deliver:
            asyncio.get_running_loop().call_soon(self.deliver, data)

    def is_closing(self):
        return self.aborted

    def abort(self):
        self.aborted = True

    def get_write_buffer_size(self):
        return 0


def pair(handler):
    near, far = Link("Far", dialled=True), Link("Near", handler, dialled=False)
    near.connection_made(Transport(far.data_received))
    far.connection_made(Transport(near.data_received))
    return near


def facing_a_guest(handler=None):
    link = Link("The guest", handler, dialled=True)
    link.connection_made(Transport())
    return link


def frame(kind, number, payload=b""):
    return wire.HEADER.pack(kind, number, len(payload)) + payload


def cut(data, places):
    edges = [0, *sorted(place % (len(data) + 1) for place in places), len(data)]
    return [data[start:end] for start, end in zip(edges, edges[1:], strict=False)]  # noqa: RUF007


async def settle():
    for _ in range(50):
        await asyncio.sleep(0)


async def test_a_channel_that_is_not_read_holds_up_its_sender_and_no_other():
    sent = 0

    async def handler(channel, request):
        nonlocal sent
        while request["flood"] and sent < 10 * WINDOW:
            sent += CHUNK
            await channel.write(bytes(CHUNK))
        return None if request["flood"] else {"ok": True}

    link = pair(handler)
    flooded = link.open({"flood": True})
    await settle()
    assert await link.call({"flood": False}) == {"ok": True}
    assert sent == WINDOW
    received = 0
    while message := await flooded.read():
        received += len(message)
    assert received == 10 * WINDOW and not link.channels


async def test_an_error_comes_after_what_was_sent_and_keeps_its_kind():
    async def handler(channel, request):
        await channel.write(b"first")
        raise PermissionError("no")

    channel = pair(handler).open({})
    await settle()
    assert await channel.read() == b"first"
    with pytest.raises(ChannelError, match="no") as raised:
        await channel.read()
    assert raised.value.kind == "PermissionError"


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"plain text on the stream", "not a frame"),
        (wire.HEADER.pack(wire.DATA, 1, 2**32 - 1), "not a frame"),
        (frame(wire.DATA, 1, b"x") * 70_000, "flow control"),
        (frame(wire.OPEN, 3, b"{}"), "not its to open"),
        (frame(wire.OPEN, 2, b"[" * 100_000), "JSON object"),
        (frame(wire.CLOSE, 1, b"\xff"), "JSON object"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_breaking_a_rule_ends_the_link(data, cause):
    link = facing_a_guest(serve_guest)
    link.open({})
    link.data_received(data)
    assert cause in link.lost.result()
    with pytest.raises(ChannelError, match=cause):
        link.open({})


async def test_a_guest_cannot_open_channels_without_end():
    link = facing_a_guest(lambda channel, request: channel.read())
    link.data_received(b"".join(frame(wire.OPEN, 2 * n, b"{}") for n in range(1, 3000)))
    assert len(link.channels) == len(link.tasks) == wire.MAX_CHANNELS
    link.close("done")
    await asyncio.gather(*link.tasks)


async def test_a_silent_peer_is_given_up_on_and_one_that_answers_is_not(monkeypatch):
    monkeypatch.setattr(wire, "PING_SECONDS", 0)
    silent, alive = facing_a_guest(), pair(None)
    for link in (silent, alive):
        link.keep_alive()
    with pytest.raises(ChannelError, match="has not answered"):
        await silent.call({})
    await settle()
    assert not alive.lost.done()
    alive.close("done")


json_requests = st.builds(
    lambda op, host, port: f'{{"op": "{op}", "host": {host}, "port": {port}}}'.encode(),
    st.sampled_from(["resolve", "dial", "destroy", "run", "update_gateway"]),
    st.sampled_from(['"a.test"', '"\\u001b[2J"', '""', "null", "[1]", '"\\ud800"']),
    st.sampled_from(["443", "-1", "1e99", '"80"', "true"]),
)
frames = st.builds(frame, st.integers(1, 7), st.integers(0, 6), st.binary(max_size=12) | json_requests)


@given(st.lists(frames | st.binary(max_size=12), max_size=12), st.lists(st.integers(0, 999), max_size=5))
def test_whatever_a_guest_sends_nothing_raises_hangs_or_is_dialled(pieces, places):
    async def never(*arguments):
        dialled.append(arguments)
        raise OSError

    async def scenario():
        asyncio.get_running_loop().set_exception_handler(lambda loop, context: dialled.append(context))
        gateway = Gateway({}, resolve=never, dial=never)
        gateway.update({"policy": {"mode": "deny-all"}})
        link = facing_a_guest(lambda channel, request: serve_guest(gateway, channel, request))
        call = asyncio.ensure_future(link.call({}))
        await asyncio.sleep(0)
        for piece in cut(b"".join(pieces), places):
            link.data_received(piece)
            await asyncio.sleep(0)
        link.connection_lost(None)
        (outcome,) = await asyncio.wait_for(asyncio.gather(call, return_exceptions=True), 60)
        await asyncio.wait_for(asyncio.gather(*link.tasks), 60)
        assert isinstance(outcome, dict | ChannelError) and not link.channels

    dialled = []
    asyncio.run(scenario())
    assert not dialled


@given(
    st.lists(st.binary(min_size=1, max_size=40), max_size=6),
    st.lists(st.integers(0, 999)),
    st.lists(st.integers(0, 999)),
)
def test_messages_survive_any_cuts_by_docker_and_the_socket(messages, docker_cuts, socket_cuts):
    def wrapped(stream, data):
        return struct.pack("!BxxxI", stream, len(data)) + data

    async def scenario():
        link = facing_a_guest()
        channel, attached = link.open({}), AttachedStream(link)
        stdout = b"".join(frame(wire.DATA, 1, message) for message in messages) + frame(wire.END, 1)
        parts = cut(stdout, docker_cuts)
        for piece in cut(b"".join(wrapped(1, part) + wrapped(2, b"!") for part in parts), socket_cuts):
            attached.data_received(piece)
        assert [await channel.read() for _ in range(len(messages) + 1)] == [*messages, b""]
        assert attached.stderr == b"!" * len(parts)

    asyncio.run(scenario())


async def test_an_answer_may_be_larger_than_a_frame():
    answer = {"log": "x" * (wire.MAX_FRAME + 1)}
    assert await pair(lambda channel, request: asyncio.sleep(0, answer)).call({}) == answer
