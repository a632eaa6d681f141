"""One recorded turn as its host saw it, and whether a `HarnessAgent` can be made to act the same."""

from collections.abc import Iterator
from functools import cache
from itertools import pairwise

from jsonschema import Draft202012Validator, SchemaError
from referencing import Registry

from conformance.bridge.transcript.call_names import QUESTIONS
from conformance.bridge.transcript.format import Line, Transcript, frames_of, split_turns
from conformance.core.json_text import canonical, parsed
from harness._util.json_values import JsonObject, as_object, objects

_FIXED_FOR_ACP = ("permissionMode", "permissionModeMapping", "instructionMapping", "mcpServers", "builtinTools")
# The strings that each built-in tool of Deep Agents requires. A recording does not declare them, and the adapter must
# not be asked: it would agree with its own mistake.
_DEEP_AGENTS_INPUTS = {
    "read": ["file_path"],
    "write": ["file_path", "content"],
    "edit": ["file_path", "old_string", "new_string"],
    "delete": ["file_path"],
    "bash": ["command"],
    "grep": ["pattern"],
    "glob": ["pattern"],
    "ls": [],
    "task": [],
    "write_todos": [],
}


class RecordedTurn:
    """The lines from one `start` to the next, with the turn's end and the host's abort and answers picked out."""

    def __init__(self, lines: list[Line]) -> None:
        self.lines = lines
        self.start = next(line for line in lines if line.is_command("start"))
        self.end = next(frames_of(lines, "finish", "error"), None)
        self.abort = next((line for line in lines if line.is_command("abort")), None)
        self.answers = {line.msg[QUESTIONS[line.msg["type"]]]: line for line in lines if line.is_command(*QUESTIONS)}
        requests = frames_of(lines, "tool-approval-request")
        self.left_waiting = next((line for line in requests if line.msg["approvalId"] not in self.answers), None)
        """An approval request that the host never answered. A caller sees nothing after it."""
        declared = (*objects(self.start.msg, "builtinTools"), *objects(self.start.msg, "tools"))
        self._schemas = {tool.get("name", tool.get("toolName")): tool.get("inputSchema") for tool in declared}
        is_deep_agents = isinstance(self.start.msg["prompt"], str)
        if is_deep_agents:
            for name, required in _DEEP_AGENTS_INPUTS.items():
                self._schemas.setdefault(name, _object_with_strings(required))

    def fits_its_schema(self, call: JsonObject) -> bool:
        """Whether a `tool-call` frame's input is valid. It is if its tool has no usable schema."""
        validator = _validator(canonical(as_object(self._schemas.get(call["toolName"]))))
        return not validator or validator.is_valid(parsed(call["input"]))

    def oddities(self) -> Iterator[tuple[Line, str]]:
        """What the host did here that no call of `HarnessAgent` does."""
        if "recoveryMode" in self.start.msg:
            yield self.start, "recovers a session that the transcript does not hold"
        if not self.end:
            yield self.start, "starts a turn and leaves before it ends"
        last = min((line.number for line in (self.end, self.abort, self.left_waiting) if line), default=0)
        asked = set()
        for line in self.lines:
            if line.frame_type == "tool-call" and not line.msg.get("providerExecuted"):
                asked.add(line.msg["toolCallId"])
                if not self.fits_its_schema(line.msg):
                    yield line, "runs a tool on input that does not fit its schema"
            elif line.frame_type == "tool-approval-request":
                asked.add(line.msg["approvalId"])
            elif line.is_command(*QUESTIONS):
                if (question := line.msg[QUESTIONS[line.msg["type"]]]) not in asked or line.number > last:
                    yield line, "answers what is not being asked"
                asked.discard(question)
            elif line.is_command("abort") and (line is not self.abort or (self.end and line.number > self.end.number)):
                yield line, "aborts a turn that is over"
            elif line.dir == "host>bridge" and not line.is_command("start", "abort", "resume", "stop", "destroy"):
                yield line, f"sends {line.msg['type']}, which neither adapter does"


def recorded_turns(transcript: Transcript) -> list[RecordedTurn]:
    """The transcript's turns, without the lines before the first `start`."""
    return [RecordedTurn(lines) for lines in split_turns(transcript.lines)[1:]]


def why_not_replayable(transcript: Transcript) -> str | None:
    """Why no `HarnessAgent` can act as the recorded host did, or None if one can."""
    turns = recorded_turns(transcript)
    found = [oddity for turn in turns for oddity in turn.oddities()]
    for line in split_turns(transcript.lines)[0]:
        if line.dir == "host>bridge" and not line.is_command("stop", "destroy"):
            found.append((line, f"sends {line.msg['type']} before any turn"))
    for before, after in pairwise(turns):
        if before.end and after.start.number < before.end.number:
            found.append((after.start, "starts a turn during another"))
        changes_a_fixed_setting = any(before.start.msg.get(key) != after.start.msg.get(key) for key in _FIXED_FOR_ACP)
        if transcript.adapter == "acp" and changes_a_fixed_setting:
            found.append((after.start, "changes a setting that is fixed for a session"))
    if "providerAuthentication" in transcript.header.config.env.get("AI_SDK_ACP_BRIDGE_CONFIGURATION", ""):
        return "The host's credentials for the gateway are not in the transcript."
    return next((f"On line {line.number} the host {what}." for line, what in found), None)


def _object_with_strings(names: list[str]) -> JsonObject:
    return {"type": "object", "properties": {name: {"type": "string"} for name in names}, "required": names}


@cache
def _validator(schema: str) -> Draft202012Validator | None:
    try:
        Draft202012Validator.check_schema(parsed(schema))
    except SchemaError:
        return None
    # With an empty registry, no reference is fetched.
    return Draft202012Validator(parsed(schema), registry=Registry())
