"""The one judge of every cell and of the soak."""

import re

from tests.system.faults.scripted_turn import TRACE

SLACK_SECONDS = 15  # for a machine that runs many cells at once


def check_trace(marks, *, finished):
    assert marks == (TRACE if finished else TRACE[: len(marks)]), "an event was lost, repeated or reordered"


def check_error(promise, types, message):
    assert set(types) & set(promise.errors), f"{types[0]} is not what was promised: {message}"
    assert re.search(promise.cause, message), f"the error does not name the cause: {message}"


def judge(cell, journal, complaints, leftovers):
    """Returns the name of the caller's error, or "result"."""
    entries = sorted(journal, key=lambda entry: entry["at"])
    kinds = [entry["kind"] for entry in entries]
    failures = [entry for entry in entries if entry["kind"] == "failed"]
    if failures:
        check_error(cell.promise, failures[0]["types"], failures[0]["message"])
    assert not failures[1:], "the session did not recover"
    assert not re.search("Traceback|never (retrieved|awaited)|destroyed but", complaints), complaints
    assert "struck" in kinds, "the fault never came"
    assert kinds[-1] == "ended", "the program did not get to its end"
    _check_deadline(cell.promise, entries)
    _check_turns(entries)
    _check_memory(cell, entries)
    assert (entries[-1]["tasks"], entries[-1]["files"]) == ([], 0), "the host has tasks or descriptors left"
    assert not leftovers
    return failures[0]["types"][0] if failures else "result"


def _check_deadline(promise, entries):
    """The call that meets the fault has the promised time. Those that recover from it have as long again."""
    struck = called = None
    for entry in entries:
        if entry["kind"] == "struck":
            struck = entry["at"]
        elif entry["kind"] == "call":
            called = entry["at"]
        elif entry["kind"] in ("done", "failed") and struck:
            starts_anew = (
                called > struck and entry["kind"] == "done" and entry["name"] not in ("stop", "cancelled", "clean-up")
            )
            took = entry["at"] - max(struck, called)
            assert starts_anew or took < promise.seconds + SLACK_SECONDS, f"{entry['name']} took {took:.0f} s"


def _check_turns(entries):
    marks = []
    for entry in entries:
        if entry["kind"] == "call":
            marks = []
        elif entry["kind"] == "part":
            marks.append(entry["mark"])
            check_trace(marks, finished=False)
        elif entry["kind"] == "done" and entry["name"] == "turn":
            check_trace(marks, finished=True)
        elif entry["kind"] == "continued":
            assert entry["text"].endswith("42")
        elif entry["kind"] == "orphans":
            assert not entry["commands"], "processes outlived the part that started them"


def _check_memory(cell, entries):
    """Only a session whose program died before it was ever saved is gone."""
    told = cell.phase not in ("bootstrap", "start") or cell.part == "call"
    kept = cell[:2] != ("host", "kill") or cell.attached
    recalled = [entry for entry in entries if entry["kind"] == "recalled"]
    assert recalled
    for entry in recalled:
        assert entry["remembers"] == (told and kept), "the conversation was lost"
        assert entry["has_tools"], "the host's tools were lost"
