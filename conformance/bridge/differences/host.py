"""Corrections to what a recording's host sends, and to the calls that its caller is shown."""

from collections.abc import Iterator
from typing import Any

from conformance.bridge.compare.diff import ABSENT, Like, anything
from conformance.bridge.differences.acp_turn import CANDIDATE
from conformance.bridge.differences.edits import Edit, change
from conformance.bridge.transcript.call_names import call_of
from conformance.bridge.transcript.format import WORK_DIR, Transcript, frames_of, split_turns
from conformance.core.json_text import parsed
from harness._util import codec
from harness._util.json_values import as_object

_EXTRAS = {"start": ("turnId", "rawEvents", "restartAgent"), "tool-result": ("toolResult",)}
_PATH_KEYS = ("path", "file_path", "filePath")
_BASE_WORDS = ("cwd", "pwd", "dir", "folder", "root", "base")
_READABLE = Like("a readable name", lambda found: isinstance(found, str) and not found.startswith("acp_tool"))


def add_extra_fields(transcript: Transcript) -> Iterator[Edit]:
    for line in (line for line in transcript.lines if line.is_command(*_EXTRAS)):
        # Not every recorder keeps what the host saves for recovery.
        kept = ["turnStartConfig"] if transcript.adapter == "acp" and "prompt" in line.msg else []
        extras = [*_EXTRAS[line.msg["type"]], *(field for field in kept if field not in line.msg)]
        yield change(line, **dict.fromkeys(extras, anything("ours")))


def add_the_home_skill_root(transcript: Transcript) -> Iterator[Edit]:
    for line in (line for line in transcript.lines if line.is_command("start") and "skillsPaths" in line.msg):
        yield change(line, skillsPaths=[*line.msg["skillsPaths"][:1], Like("the home directory's", _is_skill_root)])


def _is_skill_root(found: Any) -> bool:
    return isinstance(found, str) and found.endswith("/.agents/skills")


def send_null_for_nothing(transcript: Transcript) -> Iterator[Edit]:
    for line in (
        line for line in transcript.lines if line.is_command("tool-result") and line.msg.get("output") is None
    ):
        yield change(line, output=Like("null or nothing", (None, ABSENT).__contains__))


def name_undeclared_calls(transcript: Transcript) -> Iterator[Edit]:
    for lines in split_turns(transcript.lines):
        undeclared = {call_of(line.msg) for line in frames_of(lines, CANDIDATE)}
        for call in (line for line in frames_of(lines, "tool-call") if line.msg["toolCallId"] in undeclared):
            name = call.msg["toolName"]
            yield change(call, dynamic=True, toolName=_READABLE if name.startswith("acp_tool") else name)


def shorten_only_paths(transcript: Transcript) -> Iterator[Edit]:
    for line in frames_of(transcript.lines, "file-change"):
        yield change(line, path=_from_work_dir(line.msg["path"]))
    for line in frames_of(transcript.lines, "tool-call"):
        given = as_object(parsed(line.msg["input"]))
        is_builtin = line.msg.get("providerExecuted") and not line.msg.get("dynamic")
        has_base = any(word in key.lower() for key in given for word in _BASE_WORDS)
        paths = {key: _from_work_dir(given[key]) for key in _PATH_KEYS if isinstance(given.get(key), str)}
        if is_builtin and paths and not has_base:
            yield change(line, input=codec.dumps_text(given | paths))


def _from_work_dir(path: str) -> str:
    names, above = path.split("/"), WORK_DIR.split("/")
    below = names[len(above) :]
    if names[: len(above)] != above or any(name in ("", ".", "..") or ":" in name for name in below):
        return path
    relative = "/".join(below) or "."
    return relative if relative[0].isalnum() or relative[0] in "._" else path
