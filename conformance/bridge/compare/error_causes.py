"""Whether two error messages, from programs that use different words, mean the same.

A message that tells of a known cause must be matched by one that tells of the same cause, with the same figures. Any
other must be matched by one that has mostly the same words. Two that name different files or figures never match.
"""

import re
from dataclasses import dataclass
from typing import Any

from conformance.bridge.compare.diff import Like

FAILED_STEP = re.compile(r"ACP (session initialization|session cancellation|prompt update stream) failed: ")
"""How an ACP bridge begins an error, to say what it was doing."""

# The first pattern that is found counts. What it captures must be equal too.
_CAUSES = {
    # A tool call
    "no such tool": r"is not a valid tool|unknown host tool",
    "input that does not fit the tool": r"error invoking tool|arguments.* must be an object|expected (?:record|object)",
    "a call that was cut off": r"call.* (?:was cancelled|did not complete)|turn ended before this call",
    "the text to replace is missing": r"string not found",
    "the text to replace is ambiguous": r"appears (\d+) times",
    "an offset past the end": r"offset (\d+) exceeds",
    "the file exists": r"already exists|file exists|EEXIST|not a directory|ENOTDIR",
    "no file at the path": r"(?<!method )not found|no such file|ENOENT|(?:is|names) a directory|EISDIR",
    "no right to the file": r"permission denied|EACCES|not permitted|EPERM|read-only file|EROFS",
    # An ACP session
    "another protocol version": r"requested v(\d+), agent selected v(\d+)",
    "an unknown way to log in": r"authentication method [\"']([^\"']*)",
    "a mapping that the agent does not fit": r"permission mapping for \W?([\w-]+)",
    "an unsupported permission mode": r"permission mode \W?([\w-]+)",
    "a setting that is fixed": r"cannot change (?:after|once) the (?:ACP )?session has started",
    "host tools that were not loaded": r"tool catalog|(?:list|load).* tools",
    "a host tool without an object schema": r"host tool (\S+) must (?:use|describe) an object",
    "an MCP server that is no object": r"MCP server .* must be .*an object",
    "an MCP server of type acp": r"ACP-transport MCP|is of type acp",
    "an unsupported MCP transport": r"support (?:for )?(\w+) MCP servers",
    "a turn that cannot be run again": r"process-loss rerun requires|cannot run a lost turn",
    "a session that cannot be restored": r"session restoration requires|cannot restore its conversation",
    # A turn
    "a user message that came too late": r"turn ended before|no longer accepting",
    "too many steps": r"recursion limit",
    "no whole reply from the model": r"connection error|cannot be reached|terminated|broke off|ended without",
}
_FILE_NAME = re.compile(r"/workspace/([^\s'\"/:]*[^\s'\"/:.,])")  # a path's first part: a folder may be to blame
_FIGURE = re.compile(r"\b\d+\b")
_COMMON_WORDS = {"error", "failed", "cannot", "workspace", "this", "that", "with"}


@dataclass(frozen=True, repr=False)
class ErrorText(Like):
    """A pattern for the error messages that mean the same as `text`."""

    text: str


def meaning(text: str, *pieces: str) -> ErrorText:
    """A pattern for a message that means the same as `text`, and holds each of the pieces."""

    def accepts(found: Any) -> bool:
        other = found.text if isinstance(found, ErrorText) else found
        return isinstance(other, str) and all(piece in other for piece in pieces) and _mean_the_same(text, other)

    return ErrorText(f"an error that means {text!r}", accepts, text)


def _mean_the_same(expected: str, found: str) -> bool:
    if expected == found:
        return True
    if _name_different(_FILE_NAME, expected, found):
        return False
    if cause := _cause_of(expected):
        return cause == _cause_of(found)
    if _name_different(_FIGURE, expected, found):
        return False
    wanted = _words_of(expected)
    given = _words_of(found)
    shared = len(wanted & given)
    return 2 * shared > min(len(wanted), len(given)) and shared >= min(2, len(wanted))


def _name_different(things: re.Pattern[str], one: str, other: str) -> bool:
    """Whether both messages name such things, and none in common."""
    in_one = set(things.findall(one))
    in_other = set(things.findall(other))
    return bool(in_one and in_other) and in_one.isdisjoint(in_other)


def _cause_of(text: str) -> list[str] | None:
    for cause, pattern in _CAUSES.items():
        if found := re.search(pattern, text, re.IGNORECASE):
            return [cause, *map(str.lower, found.groups(""))]
    return None


def _words_of(text: str) -> set[str]:
    return set(re.findall(r"\w{4,}|\d+", FAILED_STEP.sub("", text).lower())) - _COMMON_WORDS


CUT_OFF = meaning("The call was cancelled")
"""The error of a tool call that had no result when its turn ended."""
