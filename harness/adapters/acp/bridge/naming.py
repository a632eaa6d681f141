"""Which declared built-in tool a call is, and what to name it when it is none."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

from harness._util.json_values import JsonObject, as_object, walk
from harness.adapters.acp.bridge.tool_call import EDIT_KINDS, READ_KINDS, ToolCallState

if TYPE_CHECKING:
    from harness.adapters.acp.bridge.frames import DeclaredTool

_KINDS_OF_USE = {"readonly": READ_KINDS, "edit": EDIT_KINDS, "bash": ("execute",)}
_TYPES: dict[str, tuple[type, ...]] = {
    "null": (type(None),),
    "boolean": (bool,),
    "integer": (int,),
    "number": (int, float),
    "string": (str,),
    "array": (list,),
    "object": (dict,),
}


def find_builtin(call: ToolCallState, declared: Sequence[DeclaredTool]) -> DeclaredTool | None:
    """The one declared tool that the strongest evidence points to: a stated name, else the title, else the input."""
    if not declared:
        return None
    if names := stated_names(call.fields):
        return _find_by_name(names, declared)
    titled = [tool for tool in declared if _fits_title(call, tool)]
    longest = max((len(tool["title"]) for tool in titled), default=0)
    if tool := _only([tool for tool in titled if len(tool["title"]) == longest]):
        return tool
    return _only([tool for tool in declared if _is_shaped_like(call.input, as_object(tool.get("inputSchema")))])


def may_be_one_of(call: ToolCallState, names: Collection[str], declared: Sequence[DeclaredTool]) -> bool:
    """Whether a call is of one of the declared tools `names`, or of no known tool and not of another kind."""
    if builtin := find_builtin(call, declared):
        return builtin["toolName"] in names
    uses = [tool.get("toolUseKind", "") for tool in declared if tool["toolName"] in names]
    return call.kind is None or any(call.kind in _KINDS_OF_USE.get(use, ()) for use in uses)


def stated_names(fields: JsonObject) -> list[str]:
    """The names that the agent gives a call for programs to read, as opposed to its title."""
    if "name" in fields:
        return [fields["name"]]
    names = []
    for value in walk(fields.get("_meta")):
        if type(value) is dict:
            names += [value[key] for key in ("toolName", "name") if type(value.get(key)) is str]
    return names


def has_required_input(value: Any, schema: Any) -> bool:
    """Whether `value` has each property that an object's schema requires. Any other schema requires nothing."""
    if as_object(schema).get("type") != "object":
        return True
    properties = as_object(schema.get("properties"))
    return type(value) is dict and all(
        name in value and _fits(value[name], properties.get(name)) for name in schema.get("required", ())
    )


def tool_name(text: str) -> str:
    """`text` as a name that model APIs accept."""
    name = re.sub(r"[^A-Za-z0-9_-]+", "_", text).strip("_")[:128]
    if not name:
        return "acp_tool"
    return name if name[0].isalpha() else f"acp_{name}"


def plain_name(name: str) -> str:
    """What agents make of an MCP tool's name before they give it to their model."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


def offered_names(names: Sequence[str]) -> dict[str, str]:
    """The name to offer each host tool under. It is the tool's own, unless an agent would take it for another's."""
    uses = Counter(map(plain_name, names))
    taken = set(uses)
    offered = {}
    for name in names:
        plain = plain_name(name)
        if plain == name or uses[plain] == 1:
            offered[name] = name
            continue
        number = 2
        while f"{plain}_{number}" in taken:
            number += 1
        offered[name] = f"{plain}_{number}"
        taken.add(offered[name])
    return offered


def _find_by_name(names: list[str], declared: Sequence[DeclaredTool]) -> DeclaredTool | None:
    """A name that fits several tools is no evidence, and neither are names that point to different ones."""
    found = {}
    for name in names:
        if tool := _only([tool for tool in declared if name in (tool["toolName"], tool.get("nativeName"))]):
            found[tool["toolName"]] = tool
    return _only(list(found.values()))


def _only(tools: Sequence[DeclaredTool]) -> DeclaredTool | None:
    return tools[0] if len(tools) == 1 else None


def _fits_title(call: ToolCallState, tool: DeclaredTool) -> bool:
    if "title" not in tool or "title" not in call.fields or not call.fields["title"].startswith(tool["title"]):
        return False
    return call.kind is None or "toolUseKind" not in tool or call.kind in _KINDS_OF_USE[tool["toolUseKind"]]


def _is_shaped_like(value: Any, schema: JsonObject) -> bool:
    if schema.get("type") != "object" or not schema.get("required") or not has_required_input(value, schema):
        return False
    return all(
        name in value and _fits(value[name], rule)
        for name, rule in as_object(schema.get("properties")).items()
        if type(rule) is dict and ("const" in rule or len(rule.get("enum", ())) == 1)
    )


def _fits(value: Any, schema: Any) -> bool:
    """A shallow check, which is enough to tell tools apart and to see that an input has arrived."""
    if type(schema) is not dict:
        return schema is True
    if "const" in schema and value != schema["const"]:
        return False
    if "enum" in schema and value not in schema["enum"]:
        return False
    for key in ("anyOf", "oneOf"):
        if key in schema and not any(_fits(value, choice) for choice in schema[key]):
            return False
    kind = schema.get("type")
    return type(kind) is not str or kind not in _TYPES or type(value) in _TYPES[kind]
