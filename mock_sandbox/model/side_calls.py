"""Recognises the requests that an agent makes for its own housekeeping, which must not use up the script."""

import re
from typing import Any

from harness._util.codec import dumps_text
from mock_sandbox.model.request import ModelRequest
from mock_sandbox.model.schemas import Schema, alternatives, example, inlined
from mock_sandbox.model.steps import Text, UseTool, say

_ASKS_FOR_TITLE = re.compile(
    r"\btitle generator\b|\b(generat|creat|writ|suggest|provid|produc|com(e|ing) up)\w*\b[^.\n]{0,60}\btitle\b", re.I
)
_ABOUT_THE_CHAT = re.compile(r"\b(conversation|session|thread|chat|task)\b", re.I)
# A field of the requested output that gives the purpose away, with the answer that lets the agent go on.
_VERDICTS = {
    "complexity_score": ("routing", 1),
    "next_speaker": ("next-speaker", "user"),
    "shouldBlock": ("approval-review", False),
}
_ANSWER_TOOL = "respond_in_schema"  # Qwen Code's
_SUGGESTION = "[SUGGESTION MODE:"  # how it asks what the user may type next, with all its tools on offer


def side_call_purpose(request: ModelRequest, main: ModelRequest | None) -> str | None:
    """Why the agent made `request`, if not for the conversation. `main` is its last request that offered tools."""
    if request.prompt.startswith(_SUGGESTION):
        return "suggestion"
    asks_by_tool = _asks_by_tool(request, main)
    fields = _fields(request.tools[0].schema if asks_by_tool else request.conversation.output_schema or {})
    if known := fields.keys() & _VERDICTS.keys():
        return _VERDICTS[min(known)][0]
    if _may_allow(fields):
        return "approval-review"
    if ("title" in fields and len(fields) <= 2) or not request.tools:
        instructions = f"{request.system}\n{request.prompt[:2000]}"
        if _ASKS_FOR_TITLE.search(instructions) and _ABOUT_THE_CHAT.search(instructions):
            return "title"
    if asks_by_tool:
        return "classifier"
    if not request.tools and main and request.system not in ("", main.system):
        return "other"
    return None


def side_call_answer(request: ModelRequest) -> Text | UseTool:
    """Make an answer that fits the request's output schema or answer tool, if any, and lets the agent go on."""
    if schema := request.conversation.output_schema:
        return say(dumps_text(_verdict(schema)))
    if len(request.tools) == 1 and (request.conversation.must_call or _asks_by_tool(request, None)):
        [tool] = request.tools
        return UseTool(tool.name, _verdict(tool.schema))
    return say("Scripted session")


def _asks_by_tool(request: ModelRequest, main: ModelRequest | None) -> bool:
    """Whether the request's only tool is there to take a classifier's answer."""
    if len(request.tools) != 1:
        return False
    [tool] = request.tools
    if tool.name == _ANSWER_TOOL or tool.properties.keys() & _VERDICTS.keys():
        return True
    # An app's own structured output is a forced tool too, but it comes with the conversation's system prompt.
    if main is None or not request.conversation.must_call or request.system in ("", main.system):
        return False
    return len(main.tools) > 1 and all(tool.name != known.name for known in main.tools)


def _fields(schema: Schema) -> Schema:
    fields: Schema = alternatives(inlined(schema))[0].get("properties", {})
    return fields


def _may_allow(fields: Schema) -> bool:
    return "allow" in fields.get("outcome", {}).get("enum", ())


def _verdict(schema: Schema) -> Any:
    fields = _fields(schema)
    verdicts = {name: value for name, (_, value) in _VERDICTS.items() if name in fields}
    if _may_allow(fields):
        verdicts["outcome"] = "allow"
    answer = example(schema)
    return answer | verdicts if isinstance(answer, dict) else answer
