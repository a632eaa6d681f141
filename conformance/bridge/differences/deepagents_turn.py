"""One turn of a Deep Agents recording, with the host's side and the model's side matched up."""

from collections.abc import Callable, Iterator
from typing import Any

from conformance.bridge.differences.edits import LineChange
from conformance.bridge.transcript.format import Line, Transcript, frames_of, split_turns
from conformance.bridge.transcript.model_traffic import Exchange, exchanges_in, of_the_main_agent, tool_results_in
from conformance.core.json_text import map_strings, parsed
from harness._util.json_values import JsonObject, as_object

COMMON_NAMES = {"read_file": "read", "write_file": "write", "edit_file": "edit", "execute": "bash"}


BUILTINS = (*COMMON_NAMES, "ls", "glob", "grep", "task", "write_todos", "delete")


class DeepAgentsTurn:
    def __init__(self, lines: list[Line], main: set[Line]) -> None:
        self.lines = lines
        self.start = next(line.msg for line in lines if line.is_command("start"))
        self.exchanges = exchanges_in(lines)
        self.replies = [exchange for exchange in self.exchanges if exchange.complete]
        self.steps = [exchange for exchange in self.replies if exchange.request in main]
        self.end = next(frames_of(lines, "finish", "error"), None)
        self.calls = {line.msg["toolCallId"]: line for line in frames_of(lines, "tool-call")}
        self.results = {line.msg["toolCallId"]: line for line in frames_of(lines, "tool-result")}

    def use_ids(self) -> dict[str, str]:
        """The model's id for each call that the host was told of."""
        uses = [use for exchange in self.replies for use in exchange.tool_uses]
        ids = {}
        for call_id, call in self.calls.items():
            said = call.msg.get("nativeName", call.msg["toolName"]), parsed(call.msg["input"])
            if use := next((use for use in uses if (use.name, use.input) == said), None):
                uses.remove(use)
                ids[call_id] = use.id
        return ids

    def is_filtered(self, native_name: str) -> bool:
        filtering = as_object(self.start, "builtinToolFiltering")
        listed = COMMON_NAMES.get(native_name, native_name) in filtering.get("toolNames", ())
        return native_name in BUILTINS and listed != (filtering.get("mode") == "allow")

    def usages(self) -> Iterator[tuple[Line, str, list[Exchange]]]:
        """Each frame that has usage, the field that holds it, and the model calls that it counts."""
        for line, step in zip(frames_of(self.lines, "finish-step"), self.steps, strict=False):
            yield line, "usage", [step]
        yield from ((line, "totalUsage", self.replies) for line in frames_of(self.lines, "finish"))


def turns_of(transcript: Transcript) -> list[DeepAgentsTurn]:
    main = {exchange.request for exchange in of_the_main_agent(exchanges_in(transcript.lines))}
    return [DeepAgentsTurn(lines, main) for lines in split_turns(transcript.lines)[1:]]


def result_of(call: Line, result: Any) -> JsonObject:
    return {"type": "tool-result", **{key: call.msg[key] for key in ("toolCallId", "toolName")}, "result": result}


def retell(transcript: Transcript, amendment: Callable[[JsonObject], JsonObject]) -> Iterator[LineChange]:
    """Amend the tool results that the model is told, in every request that holds them."""
    for line in transcript.lines:
        if any(map(amendment, tool_results_in([line]))):
            amended = Line(line.number, line.dir, map_strings(line.msg, str))
            for told in tool_results_in([amended]):
                told.update(amendment(told))
            yield LineChange(line, amended.msg)
