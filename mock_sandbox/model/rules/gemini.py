"""What the Gemini API refuses."""

import re
from dataclasses import dataclass
from typing import Any

from pydantic.alias_generators import to_snake

from harness._util.json_values import JsonObject
from mock_sandbox.model.rules.refusal import RefusedRequestError

_NAME = re.compile(r"[a-zA-Z_][a-zA-Z0-9_.:-]{0,127}")
_ROLES = ("user", "model", "function", "tool")
_PART_FIELDS = ("functionCall", "functionResponse")
_SPELLINGS = {
    name: to_snake(name) for name in (*_PART_FIELDS, "functionDeclarations", "systemInstruction", "generationConfig")
}


@dataclass
class _SideTurn:
    """Contents of one side that follow each other. A client may keep each streamed chunk as a content of its own."""

    by_model: bool
    calls: int = 0
    responses: int = 0


def field_of(holder: JsonObject, name: str) -> Any:
    """Read a field, which the API takes in camel case or in snake case."""
    return holder.get(name, holder.get(_SPELLINGS.get(name, name)))


def list_of(holder: JsonObject, name: str) -> list[JsonObject]:
    """Read a list, for which the API also takes a lone object."""
    value = field_of(holder, name) or []
    return [value] if isinstance(value, dict) else value


def check_gemini(body: JsonObject) -> None:
    """Raise `RefusedRequestError` if the API would refuse `body`."""
    contents = list_of(body, "contents")
    if not contents:
        raise _invalid("contents", "contents is not specified")
    _check_tools(list_of(body, "tools"))
    for index, content in enumerate(contents):
        _check_content(content, f"contents[{index}]")
    check_gemini_calls(body)


def check_gemini_calls(body: JsonObject) -> None:
    """Raise `RefusedRequestError` if the API would refuse the function calls and responses in `body`."""
    turns: list[_SideTurn] = []
    for content in list_of(body, "contents"):
        by_model = content.get("role") == "model"
        if not turns or turns[-1].by_model != by_model:
            turns.append(_SideTurn(by_model))
        for part in list_of(content, "parts"):
            turns[-1].calls += bool(field_of(part, "functionCall"))
            turns[-1].responses += bool(field_of(part, "functionResponse"))
    _check_calls(turns)


def _invalid(path: str, message: str) -> RefusedRequestError:
    return RefusedRequestError(f"* GenerateContentRequest.{path}: {message}")


def _check_tools(tools: list[JsonObject]) -> None:
    names = set()
    for index, tool in enumerate(tools):
        for number, declaration in enumerate(list_of(tool, "functionDeclarations")):
            name = declaration.get("name", "")
            if not _NAME.fullmatch(name):
                raise _invalid(
                    f"tools[{index}].function_declarations[{number}].name",
                    "Invalid function name. Must start with a letter or an underscore. Must be alphameric (a-z, A-Z, "
                    "0-9), underscores (_), dots (.), colons (:), or dashes (-), with a maximum length of 128.",
                )
            if name in names:
                raise RefusedRequestError(f"Duplicate function declaration found: {name}")
            names.add(name)


def _check_content(content: JsonObject, path: str) -> None:
    if (content.get("role") or "user").lower() not in _ROLES:
        raise RefusedRequestError("Please use a valid role: user, model.")
    parts = list_of(content, "parts")
    if not parts:
        raise _invalid(f"{path}.parts", "contents.parts must not be empty.")
    for number, part in enumerate(parts):
        if not part:
            raise _invalid(
                f"{path}.parts[{number}].data", "required oneof field 'data' must have one initialized field"
            )
        for name in _PART_FIELDS:
            value = field_of(part, name)
            if value is not None and not value.get("name"):
                raise _invalid(f"{path}.parts[{number}].{_SPELLINGS[name]}.name", "Name cannot be empty.")


def _check_calls(turns: list[_SideTurn]) -> None:
    if turns[0].calls:
        raise RefusedRequestError(
            "Please ensure that function call turn comes immediately after a user turn or after a function response "
            "turn."
        )
    calls = 0
    for turn in (*turns, _SideTurn(by_model=False)):
        if turn.responses and not calls:
            raise RefusedRequestError(
                "Please ensure that function response turn comes immediately after a function call turn."
            )
        if turn.responses != calls:
            raise RefusedRequestError(
                "Please ensure that the number of function response parts is equal to the number of function call "
                "parts of the function call turn."
            )
        calls = turn.calls
