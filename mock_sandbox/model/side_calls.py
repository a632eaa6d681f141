"""Recognises the requests that an agent makes for its own housekeeping, which must not use up the script."""

import re

from harness._util.codec import dumps_text
from mock_sandbox.model.request import ModelRequest
from mock_sandbox.model.steps import Text, say
from mock_sandbox.model.tools import example

_ASKS_FOR_TITLE = re.compile(
    r"\btitle generator\b|\b(generat|creat|writ|suggest|provid|produc|com(e|ing) up)\w*\b[^.\n]{0,60}\btitle\b", re.I
)
_ABOUT_THE_CHAT = re.compile(r"\b(conversation|session|thread|chat|task)\b", re.I)
# A field of the requested output that gives the purpose away, with the answer that lets the agent go on.
_VERDICTS = {
    "complexity_score": ("routing", 1),
    "next_speaker": ("next-speaker", "user"),
}


def side_call_purpose(request: ModelRequest, main: ModelRequest | None) -> str | None:
    """Why the agent made `request`, if not for the conversation. `main` is its last request that offered tools."""
    fields = (request.conversation.output_schema or {}).get("properties") or {}
    if known := fields.keys() & _VERDICTS.keys():
        return _VERDICTS[min(known)][0]
    if "allow" in fields.get("outcome", {}).get("enum", ()):
        return "approval-review"
    if ("title" in fields and len(fields) <= 2) or not request.tools:
        instructions = f"{request.system}\n{request.prompt[:2000]}"
        if _ASKS_FOR_TITLE.search(instructions) and _ABOUT_THE_CHAT.search(instructions):
            return "title"
    if not request.tools and main and request.system not in ("", main.system):
        return "other"
    return None


def side_call_answer(request: ModelRequest) -> Text:
    """Make an answer that fits the request's output schema, if any, and lets the agent go on."""
    schema = request.conversation.output_schema
    if not schema:
        return say("Scripted session")
    verdicts = {name: value for name, (_, value) in _VERDICTS.items()} | {"outcome": "allow"}
    fields = schema.get("properties") or {}
    return say(dumps_text(example(schema) | {name: value for name, value in verdicts.items() if name in fields}))
