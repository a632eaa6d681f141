"""Permission modes: telling the agent which one applies, and answering its requests under it."""

from collections.abc import Awaitable, Iterator
from typing import Any

from harness._util.json_values import JsonObject, as_object, objects
from harness.adapters.acp.bridge.tool_call import EDIT_KINDS, READ_KINDS, ToolCallState
from harness.adapters.acp.bridge.translator import Translator
from harness.bridge.server import Turn, TurnAborted
from harness.errors import CapabilityUnsupportedError
from harness.protocol.frames import Frame
from harness.protocol.jsonrpc import INVALID_PARAMS, RpcError

CANCELLED = {"outcome": {"outcome": "cancelled"}}

_ALLOWED_KINDS = {"allow-reads": READ_KINDS, "allow-edits": READ_KINDS + EDIT_KINDS}


def mode_request(start: Frame, session: JsonObject) -> tuple[str, JsonObject]:
    """The request that puts the agent in the turn's mode, after checking the whole mapping against `session`."""
    mapping, mode = start["permissionModeMapping"], start.get("permissionMode", "allow-all")
    if (chosen := mapping.get(mode)) is None:
        supported = ", ".join(name for name, target in mapping.items() if target) or "none"
        raise CapabilityUnsupportedError(f"This agent does not support the permission mode {mode}; it has {supported}")
    for name, target in mapping.items():
        if target and (fault := _fault_of(target, session)):
            raise CapabilityUnsupportedError(f"The permission mapping for {name} {fault}")
    if chosen["type"] == "session-mode":
        return "session/set_mode", {"modeId": chosen["modeId"]}
    params = {"configId": chosen["configId"], "value": chosen["value"]}
    return "session/set_config_option", params | {"type": "boolean"} if type(chosen["value"]) is bool else params


def _fault_of(target: JsonObject, session: JsonObject) -> str | None:
    if target["type"] == "session-mode":
        modes = objects(as_object(session.get("modes")).get("availableModes"))
        return _missing("the mode", target["modeId"], [mode.get("id") for mode in modes])
    id, value, options = target["configId"], target["value"], objects(session.get("configOptions"))
    option = next((option for option in options if option.get("id") == id), None)
    if option is None:
        return _missing("the option", id, [option.get("id") for option in options])
    if (option.get("type") == "boolean") != (type(value) is bool):
        return f"gives {value!r} to the option {id!r}, which is of type {option.get('type')}"
    if type(value) is bool:
        return None
    choices = (choice for item in objects(option.get("options")) for choice in objects(item.get("options", [item])))
    return _missing(f"for the option {id!r} the value", value, [choice.get("value") for choice in choices])


def _missing(what: str, wanted: str, offered: list[Any]) -> str | None:
    if wanted in offered:
        return None
    return f"needs {what} {wanted!r}, but the agent offers {', '.join(map(repr, offered)) or 'none'}"


class Permissions:
    """Answers one turn's `session/request_permission`. An `*_always` option is never chosen."""

    def __init__(self, start: Frame, turn: Turn, translator: Translator, numbers: Iterator[int]) -> None:
        self._mode = start.get("permissionMode", "allow-all")
        self._agent_decides = bool(start.get("permissionModeMapping"))
        self._turn, self._translator, self._numbers = turn, translator, numbers

    def answer(self, params: JsonObject) -> JsonObject | Awaitable[JsonObject]:
        asked = as_object(params.get("toolCall"))
        if type(asked.get("toolCallId")) is not str:
            raise RpcError(INVALID_PARAMS, "Invalid params: toolCall.toolCallId must be a string")
        allow, reject = (_outcome(params.get("options"), kind) for kind in ("allow_once", "reject_once"))
        if allow is CANCELLED:
            self._turn.warn(f"The permission request for {asked['toolCallId']!r} has no allow_once option")
            return CANCELLED
        call = self._translator.subject_of(asked)
        if self._translator.correlation.is_surely_host_tool(call):
            return allow
        if not self._agent_decides and (self._mode == "allow-all" or call.kind in _ALLOWED_KINDS[self._mode]):
            self._translator.allowed(call)
            return allow
        return self._decided(call, self._ask(call), allow, reject)

    def _ask(self, call: ToolCallState) -> tuple[Any, Awaitable[Frame]]:
        """The input that the host is shown, and its response."""
        approval_id = f"acp-permission-{next(self._numbers)}"
        response = self._turn.approval(approval_id)
        self._translator.ask_approval(call, approval_id)
        return call.input, response

    async def _decided(
        self, call: ToolCallState, asking: tuple[Any, Awaitable[Frame]], allow: JsonObject, reject: JsonObject
    ) -> JsonObject:
        shown, response = asking
        try:
            # An approval holds only for the input that it showed.
            while (approved := (await response)["approved"]) and call.input != shown and self._is_open(call):
                shown, response = self._ask(call)
        except TurnAborted:
            return CANCELLED
        call.answered, call.refused = True, not approved
        return allow if approved else reject

    def _is_open(self, call: ToolCallState) -> bool:
        return call.id in self._translator.calls


def _outcome(options: Any, kind: str) -> JsonObject:
    ids = [option["optionId"] for option in objects(options) if option.get("kind") == kind and "optionId" in option]
    return {"outcome": {"outcome": "selected", "optionId": ids[0]}} if ids else CANCELLED
