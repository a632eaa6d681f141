import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness import limits
from harness.bridge.server import event_log
from harness.bridge.server.event_log import EventLog
from harness.errors import LimitError


def read_all(log, after):
    numbers = []
    while after < log.last_seq:
        lines, after = log.read(after)
        numbers += [json.loads(line)["seq"] for line in lines]
    return numbers


def fill(log, batches, sent=0):
    for count, size in batches:
        for _ in range(count):
            log.append({"type": "raw", "rawValue": "x" * size})
        log.save()
        log.trim(sent)


@given(st.lists(st.tuples(st.integers(1, 5), st.sampled_from([1, 1000, 100_000])), max_size=12), st.integers(0, 60))
def test_any_cursor_gets_exactly_what_follows_it_live_and_from_disk(batches, cursor):
    with tempfile.TemporaryDirectory() as directory:
        log = EventLog(f"{directory}/log", replay=False)
        fill(log, batches)
        expected = list(range(cursor + 1, log.last_seq + 1))
        assert read_all(log, cursor) == expected
        assert read_all(EventLog(f"{directory}/log", replay=True), cursor) == expected


def test_clearing_keeps_the_count_and_an_old_cursor_gets_what_is_left(tmp_path):
    log = EventLog(tmp_path / "log", replay=False)
    fill(log, [(3, 1)])
    log.clear()
    fill(log, [(2, 1)])
    assert read_all(log, 0) == read_all(EventLog(tmp_path / "log", replay=True), 0) == [4, 5]


@pytest.mark.parametrize("rest", [b'{"seq":3', b'{"seq":3}', b"rubbish\n", b'{"seq":9}\n', b"[]\n"])
def test_loading_keeps_the_valid_prefix_and_the_file(tmp_path, rest):
    content = b'{"seq":1}\n{"seq":2}\n' + rest
    (tmp_path / "log").write_bytes(content)
    assert read_all(EventLog(tmp_path / "log", replay=True), 0) == [1, 2]
    assert (tmp_path / "log").read_bytes() == content


@pytest.mark.parametrize("path", ["/dev/full", "/dev/null/not-a-folder"])
def test_without_a_disk_nothing_unsent_is_dropped_and_memory_is_bounded(path, monkeypatch):
    monkeypatch.setattr(event_log, "UNSAVED_BYTES", 10_000)
    log = EventLog(path, replay=False)
    fill(log, [(20, 1000)])
    assert log.full
    assert read_all(log, 0) == list(range(1, 21))
    log.trim(sent=20)
    assert not log.full


def test_frames_and_turns_past_their_limits_are_refused_but_the_error_still_fits(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "FRAME_BYTES", 500)
    monkeypatch.setattr(limits, "EVENT_LOG_BYTES", 900)
    log = EventLog(tmp_path / "log", replay=False)
    with pytest.raises(LimitError, match="raw frame of"):
        fill(log, [(1, 500)])
    with pytest.raises(LimitError, match="turn's events"):
        fill(log, [(3, 400)])
    log.append({"type": "error", "error": "x" * 100})
    assert read_all(log, 0) == [1, 2, 3]
    assert Path(tmp_path / "log").stat().st_mode & 0o777 == 0o600
