import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness import limits
from harness.errors import LimitError, ProtocolError
from harness.protocol.jsonrpc import Peer, RpcError

json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(st.characters()),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=6,
)
near_messages = st.dictionaries(st.sampled_from(["jsonrpc", "id", "method", "params", "result", "error"]), json_values)


class Rig:
    def __init__(self, **handlers):
        self.sent, self.notes, self.strays = [], [], []
        self.peer = Peer(
            lambda line: self.sent.append(json.loads(line)),
            on_notification=lambda method, params: self.notes.append(params),
            on_stray=self.strays.append,
            **handlers,
        )

    def feed(self, data, cuts=()):
        edges = [0, *sorted(cut % (len(data) + 1) for cut in cuts), len(data)]
        for index in range(len(edges) - 1):
            self.peer.feed(data[edges[index] : edges[index + 1]])


def line(**fields):
    return json.dumps({"jsonrpc": "2.0", **fields}).encode() + b"\n"


@given(st.lists(st.text(st.characters())), st.lists(st.integers(0)), st.sampled_from([b"\n", b"\r\n", b"\n\n"]))
def test_messages_survive_any_chunking_and_line_ending(texts, cuts, ending):
    rig = Rig()
    data = b"".join(line(method="m", params=[text])[:-1] + ending for text in texts)
    rig.feed(data, cuts)
    assert rig.notes == [json.loads(json.dumps([text])) for text in texts]
    assert rig.strays == []


@given(st.binary() | near_messages.map(lambda value: json.dumps(value).encode()), st.lists(st.integers(0)))
def test_no_output_before_a_message_loses_it_even_with_no_newline(noise, cuts):
    rig = Rig()
    rig.feed(noise + line(method="m", params={"id": {"method": "kept"}}), cuts)
    assert rig.notes[-1] == {"id": {"method": "kept"}}


@given(st.lists(near_messages | json_values))
def test_any_json_is_a_message_or_a_stray(values):
    rig = Rig()
    rig.feed(b"".join(json.dumps(value).encode() + b"\n" for value in values))
    assert len(rig.sent) + len(rig.notes) + len(rig.strays) == len(values)
    assert all(reply["error"]["code"] == -32601 for reply in rig.sent)


def test_stray_text_is_reported_apart_from_the_message_that_follows():
    rig = Rig()
    rig.feed(b"Loading..." + line(method="m", params=1) + b"plain line\n")
    assert (rig.strays, rig.notes) == (["Loading...", "plain line"], [1])


def test_a_message_with_a_bad_byte_is_kept():
    rig = Rig()
    rig.feed(b'{"jsonrpc":"2.0","method":"m","params":"a\xffb"}\n')
    assert rig.notes == ["a\ufffdb"]


def test_a_long_line_is_refused_before_it_ends(monkeypatch):
    monkeypatch.setattr(limits, "LINE_BYTES", limits.MIB)
    rig = Rig()
    rig.feed(b"x" * limits.MIB)
    with pytest.raises(LimitError, match="1 MiB"):
        rig.feed(b"x")


def test_deep_nesting_is_refused():
    with pytest.raises(LimitError, match="nested"):
        Rig().feed(b"[" * 5000 + b"]" * 5000 + b"\n")


async def test_replies_reach_their_own_requests():
    rig = Rig()
    first, second = rig.peer.request("a"), rig.peer.request("b", {})
    rig.feed(line(id=1, error={"code": 7, "message": "no", "data": [1]}) + line(id=0, result="yes"))
    assert await first == "yes"
    with pytest.raises(RpcError) as raised:
        await second
    assert raised.value.to_wire() == {"code": 7, "message": "no", "data": [1]}


async def test_closing_fails_open_and_later_requests():
    rig = Rig()
    waiting = rig.peer.request("a")
    rig.peer.close(ProtocolError("gone"))
    for reply in (waiting, rig.peer.request("b")):
        with pytest.raises(ProtocolError, match="gone"):
            await reply


async def test_a_cancelled_request_is_answered():
    work = asyncio.get_running_loop().create_future()
    rig = Rig(on_request=lambda method, params: work)
    rig.feed(line(id="r", method="slow"))
    rig.peer.cancel_serving("r")
    await asyncio.wait([work])
    assert [(reply["id"], reply["error"]["code"]) for reply in rig.sent] == [("r", -32800)]


async def test_the_last_line_needs_no_newline():
    rig, reader = Rig(), asyncio.StreamReader()
    reader.feed_data(line(method="m", params=1)[:-1])
    reader.feed_eof()
    await rig.peer.read(reader)
    assert rig.notes == [1]
