"""Corrections to what a recording's host sends, and to the calls that its caller is shown."""

from collections.abc import Iterator
from typing import Any

from conformance.bridge.compare.diff import ABSENT, Like, anything, one_of
from conformance.bridge.differences.acp_turn import CANDIDATE
from conformance.bridge.differences.edits import Edit, change
from conformance.bridge.transcript.call_names import call_of
from conformance.bridge.transcript.format import WORK_DIR, Transcript, commands_of, frames_of, split_turns
from conformance.core.json_text import parsed
from harness._util import codec
from harness._util.json_values import as_object

_EXTRAS = {"start": ("turnId", "rawEvents", "restartAgent"), "tool-result": ("toolResult",)}
_PATH_KEYS = ("path", "file_path", "filePath")
_BASE_WORDS = ("cwd", "pwd", "dir", "folder", "root", "base")
_HOME_SKILLS = Like("the home directory's", lambda found: str(found).endswith("/.agents/skills"))
_READABLE = Like("a readable name", lambda found: isinstance(found, str) and not found.startswith("acp_tool"))


def add_extra_fields(transcript: Transcript) -> Iterator[Edit]:
    """`start` may have `turnId`, `rawEvents` and `restartAgent`, and `tool-result` may have `toolResult`."""
    for line in commands_of(transcript.lines, *_EXTRAS):
        extras = list(_EXTRAS[line.msg["type"]])
        if transcript.adapter == "acp" and line.is_command("start") and "turnStartConfig" not in line.msg:
            extras.append("turnStartConfig")  # not every recorder keeps what the host saves for recovery
        fields: dict[str, Any] = dict.fromkeys(extras, anything("ours"))
        yield change(line, **fields)


def add_the_home_skill_root(transcript: Transcript) -> Iterator[Edit]:
    """`skillsPaths` always lists the home directory's root too."""
    for line in commands_of(transcript.lines, "start"):
        if "skillsPaths" in line.msg:
            yield change(line, skillsPaths=[*line.msg["skillsPaths"][:1], _HOME_SKILLS])


def send_null_for_nothing(transcript: Transcript) -> Iterator[Edit]:
    """A tool's output may be null or left out."""
    for line in commands_of(transcript.lines, "tool-result"):
        if line.msg.get("output") is None:
            yield change(line, output=one_of("null or nothing", [None, ABSENT]))


def name_undeclared_calls(transcript: Transcript) -> Iterator[Edit]:
    """A call to an undeclared tool is `dynamic` and has a readable name."""
    for lines in split_turns(transcript.lines):
        undeclared = {call_of(line.msg) for line in frames_of(lines, CANDIDATE)}
        for call in frames_of(lines, "tool-call"):
            name = call.msg["toolName"]
            if call.msg["toolCallId"] in undeclared:
                yield change(call, dynamic=True, toolName=_READABLE if name.startswith("acp_tool") else name)


def shorten_only_paths(transcript: Transcript) -> Iterator[Edit]:
    """Only a file change's path and a built-in tool's path argument are shown relative to the work directory."""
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
    """The path from the work directory, unless that could be read as anything else."""
    if path == WORK_DIR:
        return "."
    relative = path.removeprefix(f"{WORK_DIR}/")
    if any(name in ("", ".", "..") or ":" in name for name in relative.split("/")):
        return path
    return relative if relative[0].isalnum() or relative[0] in "._" else path
