"""What the Anthropic Messages API refuses."""

import re
from dataclasses import dataclass, field
from typing import Any

from harness._util.json_values import JsonObject, dig, objects
from mock_sandbox.model.rules.refusal import RefusedRequestError

_TOOL_NAME = re.compile(r"^[a-zA-Z0-9_-]{1,128}$")
_CALL_ID = re.compile(r"^[a-zA-Z0-9_-]+$")
_TYPE_NAMES: dict[type, str] = {str: "string", int: "integer", list: "list", dict: "dictionary"}
_BLOCK_FIELDS: dict[str, dict[str, type]] = {
    "text": {"text": str},
    "image": {"source": dict},
    "thinking": {"thinking": str, "signature": str},
    "tool_use": {"id": str, "name": str, "input": dict},
    "tool_result": {"tool_use_id": str},
}
_CACHE_MARKS = 4
_LEAST_THINKING = 1024


@dataclass
class _RoleTurn:
    """Messages of one role that follow each other, which the API takes as one. Each block comes with its path."""

    role: str
    path: str
    blocks: list[tuple[str, JsonObject]] = field(default_factory=list)


def check_anthropic(body: JsonObject) -> None:
    """Raise `RefusedRequestError` if the API would refuse `body`."""
    _require(body, "", {"model": str, "max_tokens": int, "messages": list})
    if body["max_tokens"] < 0:
        raise RefusedRequestError("max_tokens: Input should be greater than or equal to 0")
    if not body["messages"]:
        raise RefusedRequestError("messages: at least one message is required")
    if any(block.get("text") == "" for block in objects(body, "system")):
        raise RefusedRequestError("system: text content blocks must be non-empty")
    budget = dig(body, "thinking", "budget_tokens")
    if budget is not None and budget < _LEAST_THINKING:
        path = "thinking.enabled.budget_tokens"
        raise RefusedRequestError(f"{path}: Input should be greater than or equal to {_LEAST_THINKING}")
    _check_tools(body.get("tools") or [])
    _check_messages(body["messages"])
    turns = _turns(body["messages"])
    _check_text(turns)
    _check_calls(turns)
    if dig(body, "thread", "type") != "continue":  # the marks of a thread's earlier requests do not count
        _check_cache_marks(body, turns)


def check_anthropic_calls(body: JsonObject) -> None:
    """Raise `RefusedRequestError` if the API would refuse the tool calls and results in `body`."""
    _check_calls(_turns(body["messages"]))


def _require(holder: JsonObject, path: str, fields: dict[str, type]) -> None:
    for name, kind in fields.items():
        if name not in holder:
            raise RefusedRequestError(f"{path}{name}: Field required")
        if not isinstance(holder[name], kind):
            raise RefusedRequestError(f"{path}{name}: Input should be a valid {_TYPE_NAMES[kind]}")


def _match(pattern: re.Pattern[str], value: str, path: str) -> None:
    if not pattern.fullmatch(value):
        raise RefusedRequestError(f"{path}: String should match pattern '{pattern.pattern}'")


def _check_tools(tools: list[JsonObject]) -> None:
    names = [tool["name"] for tool in tools if "name" in tool]
    if len(set(names)) < len(names):
        raise RefusedRequestError("tools: Tool names must be unique.")
    for index, tool in enumerate(tools):
        if tool.get("type") not in (None, "custom"):
            continue
        path = f"tools.{index}.custom."
        _require(tool, path, {"name": str, "input_schema": dict})
        _match(_TOOL_NAME, tool["name"], f"{path}name")
        schema = tool["input_schema"]
        _require(schema, f"{path}input_schema.", {"type": str})
        if schema["type"] != "object":
            raise RefusedRequestError(f"{path}input_schema.type: Input should be 'object'")
        if "oneOf" in schema or "allOf" in schema or "anyOf" in schema:
            raise RefusedRequestError(
                f"{path}input_schema: input_schema does not support oneOf, allOf, or anyOf at the top level"
            )


def _check_messages(messages: list[JsonObject]) -> None:
    """Check each message on its own."""
    for index, message in enumerate(messages):
        path = f"messages.{index}"
        role = message.get("role")
        if role == "system":
            continue
        if role not in ("user", "assistant"):
            raise RefusedRequestError(f'{path}.role: Unexpected role "{role}". Allowed roles are "user" or "assistant"')
        for number, block in enumerate(_blocks(message, path)):
            _check_block(block, f"{path}.content.{number}", role)


def _turns(messages: list[JsonObject]) -> list[_RoleTurn]:
    """Group the messages of the user and the assistant."""
    turns: list[_RoleTurn] = []
    for index, message in enumerate(messages):
        path = f"messages.{index}"
        role = message["role"]
        if role == "system":
            continue
        if not turns or turns[-1].role != role:
            turns.append(_RoleTurn(role, path))
        turns[-1].blocks.extend((f"{path}.content.{n}", block) for n, block in enumerate(_blocks(message, path)))
    return turns


def _blocks(message: JsonObject, path: str) -> list[Any]:
    content = message.get("content")
    if isinstance(content, list):
        return content
    if isinstance(content, str):
        return [{"type": "text", "text": content}] if content else []
    problem = "Input should be a valid list" if "content" in message else "Field required"
    raise RefusedRequestError(f"{path}.content: {problem}")


def _check_block(block: JsonObject, path: str, role: str) -> None:
    if "type" not in block:
        raise RefusedRequestError(f"{path}.type: Field required")
    kind = block["type"]
    _require(block, f"{path}.{kind}.", _BLOCK_FIELDS.get(kind, {}))
    if kind == "text" and not block["text"]:
        raise RefusedRequestError("messages: text content blocks must be non-empty")
    if kind == "image" and block["source"].get("data") == "":
        raise RefusedRequestError(f"{path}.image.source.base64: image cannot be empty")
    if kind == "tool_use":
        _match(_CALL_ID, block["id"], f"{path}.tool_use.id")
        if role != "assistant":
            raise RefusedRequestError(f"{path}: `tool_use` blocks can only be in `assistant` messages")
    if kind == "tool_result" and block.get("is_error"):
        if block.get("content") in ("", []):
            raise RefusedRequestError(f"{path}.tool_result: content cannot be empty if `is_error` is true")
        if any(part.get("type") != "text" for part in objects(block, "content")):
            raise RefusedRequestError(f"{path}.tool_result: all content must be type `text` if `is_error` is true")


def _check_text(turns: list[_RoleTurn]) -> None:
    for turn in turns:
        if not turn.blocks and turn.role == "user":
            raise RefusedRequestError(f"{turn.path}: user messages must have non-empty content")
        if not turn.blocks and turn is not turns[-1]:
            raise RefusedRequestError(
                f"{turn.path}: all messages must have non-empty content except for the optional final assistant message"
            )
        if turn.blocks and all(block["type"] == "text" and block["text"].isspace() for _, block in turn.blocks):
            raise RefusedRequestError("messages: text content blocks must contain non-whitespace text")
    if turns and turns[-1].role == "assistant" and turns[-1].blocks:
        _, last = turns[-1].blocks[-1]
        if last["type"] == "text" and last["text"][-1].isspace():
            raise RefusedRequestError("messages: final assistant content cannot end with trailing whitespace")


def _check_calls(turns: list[_RoleTurn]) -> None:
    """Each call has an id of its own, and one result at the start of the next turn."""
    used: set[str] = set()
    calls: dict[str, None] = {}
    caller = ""
    for turn in turns:
        _check_results(turn, calls, caller)
        calls, caller = {}, turn.path
        for path, block in turn.blocks:
            if block["type"] != "tool_use":
                continue
            if block["id"] in used:
                raise RefusedRequestError(f"{path}: `tool_use` ids must be unique")
            used.add(block["id"])
            calls[block["id"]] = None
    _check_results(_RoleTurn("user", ""), calls, caller)


def _check_results(turn: _RoleTurn, calls: dict[str, None], caller: str) -> None:
    answered: set[str] = set()
    for position, (path, block) in enumerate(turn.blocks):
        if block["type"] != "tool_result":
            continue
        id = block["tool_use_id"]
        if id not in calls:
            raise RefusedRequestError(
                f"{path}: unexpected `tool_use_id` found in `tool_result` blocks: {id}. "
                "Each `tool_result` block must have a corresponding `tool_use` block in the previous message."
            )
        if id in answered:
            raise RefusedRequestError(
                f"{path}: each tool_use must have a single result. Found multiple `tool_result` blocks with id: {id}"
            )
        if position == len(answered):  # a result that follows other content does not count
            answered.add(id)
    if missing := [id for id in calls if id not in answered]:
        raise RefusedRequestError(
            f"{caller}: `tool_use` ids were found without `tool_result` blocks immediately after: {', '.join(missing)}."
            " Each `tool_use` block must have a corresponding `tool_result` block in the next message."
        )


def _check_cache_marks(body: JsonObject, turns: list[_RoleTurn]) -> None:
    blocks = objects(body, "system") + objects(body, "tools")
    for turn in turns:
        blocks += [block for _, block in turn.blocks]
    marks = sum(1 for block in blocks if block.get("cache_control"))
    if marks > _CACHE_MARKS:
        raise RefusedRequestError(
            f"A maximum of {_CACHE_MARKS} blocks with cache_control may be provided. Found {marks}."
        )
