import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness._util import codec
from harness.errors import CapabilityUnsupportedError, LimitError, ProtocolError
from harness.protocol.events import Delta, Error, Extension, parse_event

texts = st.text(st.characters(max_codepoint=0xDBFF, exclude_categories=()))
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts,
    lambda inner: st.lists(inner) | st.dictionaries(texts, inner),
    max_leaves=8,
)


@given(values)
def test_values_survive_a_round_trip_and_the_standard_library_agrees(value):
    data = codec.dumps(value)
    assert codec.loads(data) == json.loads(data) == value


@pytest.mark.parametrize("text", ["plain", "\ud83d"])
def test_nan_is_written_as_null(text):
    assert codec.loads(codec.dumps([text, float("nan"), float("inf")])) == [text, None, None]


@pytest.mark.parametrize("data", [b"NaN", b'["\\ud83d", Infinity]', b"{", b"", b'"\xff"'])
def test_what_is_not_json_is_refused(data):
    with pytest.raises(ValueError):
        codec.loads(data)


@pytest.mark.parametrize("first", [b"0", b'"\\ud83d"'])
@pytest.mark.parametrize("depth", [300, 1_000_000])
def test_deep_nesting_is_refused_by_name(first, depth):
    with pytest.raises(LimitError, match="200 levels"):
        codec.loads(b"[" + first + b"," + b"[" * depth + b"]" * depth + b"]")


@given(st.text(), st.data())
def test_a_pair_split_between_pieces_is_joined(text, data):
    units = text.encode("utf-16-le")
    cut = 2 * data.draw(st.integers(0, len(units) // 2))
    first, second = (piece.decode("utf-16-le", "surrogatepass") for piece in (units[:cut], units[cut:]))
    whole, held = codec.split_open_pair(first)
    assert whole + codec.mend(held + second) == text


def test_a_delta_may_hold_half_a_pair_and_unknown_fields():
    event = parse_event(rb'{"type":"text-delta","id":"a","delta":"\ud83d","seq":3,"later":1}')
    assert event == Delta(type="text-delta", id="a", delta="\ud83d", seq=3)


def test_an_unknown_type_is_kept_for_its_adapter():
    assert parse_event(b'{"type":"new","seq":2}') == Extension(type="new", seq=2, frame={"type": "new", "seq": 2})


@pytest.mark.parametrize(
    ("data", "cause"),
    [(b"{", "cannot be read"), (b"[]", "not an object"), (b'{"type":"text-delta","id":"a"}', "delta: Field required")],
)
def test_a_malformed_frame_names_its_fault(data, cause):
    with pytest.raises(ProtocolError, match=cause):
        parse_event(data)


def test_error_values_become_typed_errors():
    unsupported = {"name": "AI_HarnessBridgeCapabilityUnsupportedError", "message": "no"}
    assert isinstance(Error(error=unsupported).to_exception(), CapabilityUnsupportedError)
    assert str(Error(error="plain").to_exception()) == "plain"
    assert str(Error(error={"code": 1}).to_exception()) == '{"code":1}'
