"""Works out which of an agent's tools does what, from their names and input schemas."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from harness.errors import HarnessError
from mock_sandbox.model.schemas import Schema, alternatives, example, inlined, type_of

Action = Literal["shell", "read_file", "write_file", "edit_file"]


class ScriptError(HarnessError):
    """The script could not answer a request."""


class NoSuchToolError(ScriptError):
    """The agent offers no tool that fits a step."""


@dataclass(frozen=True)
class OfferedTool:
    """A tool that a request lets the model call.

    Attributes:
        name: Its name, with any prefix that the agent gave it.
        schema: The JSON schema of its input.
        description: What the model is told about it.
        namespace: The group of tools that it is in, in the OpenAI Responses API.
        freeform: Whether it takes text instead of a JSON object.
        runner: If it can only be reached from JavaScript, the tool to which the model passes that code.
    """

    name: str
    schema: Mapping[str, Any] = field(default_factory=dict, repr=False)
    description: str = field(default="", repr=False)
    namespace: str | None = None
    freeform: bool = False
    runner: "OfferedTool | None" = None

    @cached_property
    def forms(self) -> Sequence[Schema]:
        """The shapes that its input may have, with references followed. There are several if it has `anyOf`."""
        return alternatives(inlined(self.schema))

    @property
    def properties(self) -> Mapping[str, Any]:
        """The schema of each of its arguments, by name."""
        properties: dict[str, Any] = {}
        for form in reversed(self.forms):
            properties.update(form.get("properties", {}))
        return properties


@dataclass(frozen=True)
class ModelToolCall:
    """A tool call in the model's answer.

    Attributes:
        id: The id that the tool's result will name.
        name: The tool's name, as the agent knows it.
        input: Its arguments, or text for a freeform tool.
        namespace: The group of tools that it is in, in the OpenAI Responses API.
    """

    id: str
    name: str
    input: Mapping[str, Any] | str
    namespace: str | None = None


# The words in a tool's name that suggest each action, strongest first.
_VERBS: dict[Action, list[str]] = {
    "shell": ["bash", "shell", "sh", "terminal", "command", "cmd", "exec", "execute", "run"],
    "read_file": ["read", "view", "cat", "open", "get", "show", "load"],
    "write_file": ["write", "create", "save", "put", "new", "editor"],
    "edit_file": ["edit", "replace", "modify", "update", "patch", "editor"],
}
_ROLES: dict[Action, list[str]] = {
    "shell": ["command"],
    "read_file": ["path"],
    "write_file": ["path", "content"],
    "edit_file": ["path", "old", "new"],
}
# Matched against whole argument names, in lower case and without punctuation.
_ARGUMENTS = {
    "command": r"(shell|bash)?(command|cmd)(s|line|string)?|script|argv",
    "path": r"(absolute|abs|relative|rel|target)?(file|path|filepath|filename)s?",
    "content": r"(file)?(contents?|text|data|body)",
    "old": r"(old|original|search|find)(string|str|text|content)?",
    "new": r"(new|replace|replacement)(string|str|text|content|with)?",
}


def words(name: str) -> list[str]:
    """Split a name or a sentence into words in lower case, at punctuation, digits and changes of case."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", name)]


def role_of(argument: str) -> str | None:
    """What an argument of this name holds: `command`, `path`, `content`, `old` or `new`."""
    plain = "".join(words(argument))
    return next((role for role, pattern in _ARGUMENTS.items() if re.fullmatch(pattern, plain)), None)


def find_tool(tools: Sequence[OfferedTool], action: Action) -> OfferedTool | None:
    """The best tool for `action`. It must take the action's arguments, and its name or description must fit."""
    ranked = []
    for index, tool in enumerate(tools):
        if rank := _rank(tool, action):
            ranked.append((rank, index))
    return tools[min(ranked)[1]] if ranked else None


def input_for(tool: OfferedTool, action: Action, values: Mapping[str, str]) -> dict[str, Any]:
    """Put `values` under the argument names of a tool that fits `action`, and make up the other required arguments."""
    form = _form_for(tool, action) or {}
    input: dict[str, Any] = example(form)
    for role, value in values.items():
        name = _argument(form, role)
        if not name:
            continue
        kinds = {type_of(choice): choice for choice in alternatives(form["properties"][name])}
        if "string" in kinds or "array" not in kinds:
            input[name] = value
        elif role == "command" and not name.endswith("s"):  # the words of one command, not several commands
            input[name] = ["sh", "-c", value]
        else:
            input[name] = [_item(kinds["array"].get("items", {}), role, value)]
    return input


def _item(schema: Schema, role: str, value: str) -> Any:
    """Make one item of a list, such as of files: the value, or an object that holds it."""
    form = alternatives(schema)[0]
    name = _argument(form, role)
    return example(form) | {name: value} if name else value


def _rank(tool: OfferedTool, action: Action) -> tuple[int, int, int] | None:
    """Say how well a tool fits an action, or None if it does not.

    Lower is better. A built-in tool beats an MCP tool, a verb in the name beats one in the description, and then the
    stronger verb and the shorter name win.
    """
    name = words(tool.name)
    is_mcp = "mcp" in (*name, *words(tool.namespace or ""))
    for doubt, evidence in enumerate((name, words(tool.description[:200])[:6])):
        if {"dir", "directory", "folder", "list", "image"} & {*name, *evidence[:3]} and action != "shell":
            return None
        for strength, verb in enumerate(_VERBS[action]):
            if verb in evidence or f"{verb}s" in evidence:
                return (2 * is_mcp + doubt, strength, len(name)) if _form_for(tool, action) else None
    return None


def _form_for(tool: OfferedTool, action: Action) -> Schema | None:
    """The first shape of the tool's input that takes the action's arguments."""
    for form in tool.forms:
        changes_files = any(_argument(form, role) for role in ("content", "old"))
        if action == "read_file" and changes_files:
            continue
        if all(_argument(form, role) for role in _ROLES[action]):
            return form
    return None


def _argument(form: Schema, role: str) -> str | None:
    properties: Mapping[str, Schema] = form.get("properties", {})
    for name, schema in properties.items():
        if role_of(name) == role and any(map(_is_open, alternatives(schema))):
            return name
    if role == "content" and _argument(form, "old") not in (None, *form.get("required", ())):
        return _argument(form, "new")  # an editor that is given no old text makes the file
    return None


def _is_open(schema: Schema) -> bool:
    """An argument with fixed choices is a selector, like the `command` of an editor tool."""
    return "enum" not in schema and "const" not in schema and type_of(schema) != "null"
