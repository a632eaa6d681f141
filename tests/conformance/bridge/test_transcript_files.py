"""Reading transcripts: as people save them, and when they are wrong."""

import copy
import hashlib
import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from conformance.bridge.replay.bridge.judge import Expectation
from conformance.bridge.replay.bridge.run import BridgeRun
from conformance.bridge.replay.host.recorded import why_not_replayable
from conformance.bridge.transcript.files import (
    BUNDLED,
    TranscriptError,
    dump_transcript,
    find_transcripts,
    read_transcript,
)
from harness import limits
from tests.support.conformance import TEXT_PLAIN
from tests.support.needs import ROOT

PATHS = find_transcripts(BUNDLED)
ROWS = TEXT_PLAIN.read_bytes().splitlines(keepends=True)


def read(path, content):
    (path := path / "t.ndjson").write_bytes(content)
    return read_transcript(path)


def contents(transcript):
    return transcript.header, [(line.dir, line.msg) for line in transcript.lines]


def test_the_recordings_are_unedited():
    sums = [f"{hashlib.sha256(path.read_bytes()).hexdigest()}  {path.relative_to(BUNDLED)}" for path in PATHS]
    assert sorted(sums) == sorted((BUNDLED / "SHA256SUMS").read_text().splitlines())
    assert len(sums) == 44


def test_the_first_version_of_the_format_still_opens():
    transcript = read_transcript(ROOT / "tests/formats/transcript-v1.ndjson")
    assert (transcript.header.version, transcript.from_upstream, transcript.lines[-1].msg["type"]) == (
        1,
        False,
        "files-after",
    )


@pytest.mark.parametrize(
    "save",
    [
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: b"\n" + data.replace(b"\n", b" \n\t\n"),
        lambda data: data.rstrip(),
    ],
    ids=["bom", "crlf", "blank-lines", "no-last-newline"],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, save):
    path = BUNDLED / "acp/text-unicode-chunks.ndjson"
    assert contents(read(tmp_path, save(path.read_bytes()))) == contents(read_transcript(path))


def test_what_is_written_reads_back(tmp_path):
    transcript = read_transcript(BUNDLED / "acp/text-unicode-chunks.ndjson")
    assert contents(read(tmp_path, dump_transcript(transcript))) == contents(transcript)


def replacing(number, old, new):
    assert old in ROWS[number - 1]
    return b"".join(row.replace(old, new) if n == number else row for n, row in enumerate(ROWS, start=1))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "1: the file is empty"),
        (b"".join(ROWS[1:]), "1: a transcript starts with"),
        (b"".join(ROWS)[:-20], "20: the line is not valid JSON .* seems to be truncated"),
        (b"".join(ROWS[:13]), "13: the transcript is truncated: the turn that starts on line 4"),
        (b"".join(ROWS[:3]), "3: the transcript is truncated: the host sends nothing"),
        (b"".join([*ROWS, ROWS[1]]), "21: the transcript is truncated: the bridge does not answer the connect"),
        (b"".join((BUNDLED / "acp/stop.ndjson").read_bytes().splitlines(True)[:-2]), "22: .* follows the stop"),
        (ROWS[0], "1: the transcript is truncated"),
        (b"".join((BUNDLED / "deepagents/text.ndjson").read_bytes().splitlines(True)[:9]), "9: .* truncated"),
        (b"".join(ROWS).decode().encode("utf-16"), "1: the line is not UTF-8"),
        (b"\n\n" + replacing(3, b'"dir"', b'"dri"'), "5: unknown key 'dri'; did you mean 'dir'"),
        (replacing(3, b"bridge>host", b"bridge>hots"), "3: unknown dir .* did you mean 'bridge>host'"),
        (replacing(1, b'"files"', b'"flies"'), "1: .* unknown key 'flies'; did you mean 'files'"),
        (replacing(1, b'"kind"', b'"version":2,"kind"'), "1: this is version 2"),
        (replacing(1, b'"adapter":"acp"', b'"adapter":"other"'), "1: in the header, adapter"),
        (replacing(1, b'"files":{}', b'"files":{"../x":""}'), "1: .* not a path inside the work directory"),
        (replacing(2, b"connect", b"conect"), "2: .*'conect'"),
        (replacing(4, b'"prompt"', b'"promt"'), "4: invalid start command: prompt"),
        (replacing(15, b'"Hello."', b"5"), "15: .* malformed text-delta"),
        (replacing(15, b'"Hello."', b"[" * 300 + b"]" * 300), "15: .* nested deeper"),
        (b"".join([*ROWS[:5], b"[1]\n", *ROWS[5:]]), "6: "),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_is_named_with_its_file_and_line(tmp_path, content, message):
    with pytest.raises(TranscriptError, match=rf"t\.ndjson:{message}"):
        read(tmp_path, content)


def test_a_line_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "LINE_BYTES", 100)
    with pytest.raises(TranscriptError, match="1: the line is longer than the limit of 100 bytes"):
        read(tmp_path, b"".join(ROWS))


def places(value):
    """Each container in a JSON value, with each of its keys."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def use(folder, content, original):
    """Whatever the reader lets through must be judged without a crash."""
    with suppress(TranscriptError):
        transcript = read(folder, content)
        why_not_replayable(transcript)
        Expectation(transcript).judge(BridgeRun(read_transcript(original)), ours=True)


@settings(max_examples=150)
@given(st.sampled_from(PATHS), st.data())
def test_damaged_bytes_never_crash(tmp_path_factory, path, data):
    content = path.read_bytes()
    start = data.draw(st.integers(0, len(content)))
    end = start + data.draw(st.integers(0, 2000))
    use(tmp_path_factory.getbasetemp(), content[:start] + data.draw(st.binary(max_size=4)) + content[end:], path)


@settings(max_examples=500)
@given(
    st.sampled_from(PATHS), st.randoms(use_true_random=False), st.sampled_from([..., None, 1, "x", [], {}, [1], True])
)
def test_damaged_values_never_crash(tmp_path_factory, path, random, value):
    records = [json.loads(row) for row in path.read_bytes().splitlines()]
    holder, key = random.choice(list(places(records)))
    if value is ...:
        del holder[key]
    else:
        holder[key] = copy.deepcopy(value)
    use(tmp_path_factory.getbasetemp(), "\n".join(map(json.dumps, records)).encode(), path)
