"""Permission modes: telling the agent which one applies, and answering its requests under it."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Iterator
from typing import TYPE_CHECKING, Any

from harness._util import codec
from harness._util.json_values import JsonObject, as_object, objects
from harness.adapters.acp.bridge.naming import may_be_one_of
from harness.adapters.acp.bridge.tool_call import EDIT_KINDS, READ_KINDS, ToolCallState
from harness.adapters.acp.bridge.translator import Translator
from harness.bridge.server import Turn, TurnAborted
from harness.errors import CapabilityUnsupportedError
from harness.protocol.jsonrpc import INVALID_PARAMS, RpcError

if TYPE_CHECKING:
    from harness.adapters.acp.bridge.frames import AcpStart, ModeTarget, OptionTarget
    from harness.protocol.frames import ApprovalResponseCommand

CANCELLED = {"outcome": {"outcome": "cancelled"}}

_ALLOWED_KINDS = {"allow-reads": READ_KINDS, "allow-edits": READ_KINDS + EDIT_KINDS}


def mode_request(start: AcpStart, session: JsonObject) -> tuple[str, JsonObject]:
    """The method and parameters that put the agent in the turn's mode.

    Raises `CapabilityUnsupportedError` if any part of the mapping is not among what `session` offers.
    """
    mapping = start["permissionModeMapping"]
    mode = start.get("permissionMode", "allow-all")
    targets = {name: target for name, target in mapping.items() if target}
    if mode not in targets:
        supported = ", ".join(targets) or "none"
        raise CapabilityUnsupportedError(f"This agent does not support the permission mode {mode}; it has {supported}")
    for name, target in targets.items():
        if problem := _problem_with(target, session):
            raise CapabilityUnsupportedError(f"The permission mapping for {name} {problem}")
    chosen = targets[mode]
    if chosen["type"] == "session-mode":
        return "session/set_mode", {"modeId": chosen["modeId"]}
    params = {"configId": chosen["configId"], "value": chosen["value"]}
    if type(chosen["value"]) is bool:
        params["type"] = "boolean"
    return "session/set_config_option", params


def _problem_with(target: ModeTarget | OptionTarget, session: JsonObject) -> str | None:
    if target["type"] == "session-mode":
        modes = objects(session, "modes", "availableModes")
        return _missing("the mode", target["modeId"], [mode.get("id") for mode in modes])
    option_id, value = target["configId"], target["value"]
    options = objects(session, "configOptions")
    option = next((option for option in options if option.get("id") == option_id), None)
    if option is None:
        return _missing("the option", option_id, [option.get("id") for option in options])
    if (option.get("type") == "boolean") != isinstance(value, bool):
        return f"gives {value!r} to the option {option_id!r}, which is of type {option.get('type')}"
    if isinstance(value, bool):
        return None
    values = []
    for item in objects(option, "options"):
        choices = objects(item, "options") if "options" in item else [item]  # an item may be a group of choices
        values += [choice.get("value") for choice in choices]
    return _missing(f"for the option {option_id!r} the value", value, values)


def _missing(what: str, wanted: str, offered: list[Any]) -> str | None:
    if wanted in offered:
        return None
    return f"needs {what} {wanted!r}, but the agent offers {', '.join(map(repr, offered)) or 'none'}"


class Permissions:
    """Answers one turn's `session/request_permission`. An `*_always` option is never chosen."""

    def __init__(
        self, start: AcpStart, turn: Turn, translator: Translator, numbers: Iterator[int], work_dir: str
    ) -> None:
        self._mode = start.get("permissionMode", "allow-all")
        self._agent_decides = bool(start.get("permissionModeMapping"))
        self._ask_about = start.get("askAbout") or ()
        self._declared = start.get("builtinTools") or ()
        self._turn = turn
        self._translator = translator
        self._numbers = numbers
        self._work_dir = work_dir

    def answer(self, params: JsonObject) -> JsonObject | Awaitable[JsonObject]:
        """The outcome, or an awaitable of it if the host must be asked. Raises `RpcError` if no call is named."""
        asked = as_object(params, "toolCall")
        if type(asked.get("toolCallId")) is not str:
            raise RpcError(INVALID_PARAMS, "Invalid params: toolCall.toolCallId must be a string")
        allow = _outcome(params, "allow_once")
        if allow is CANCELLED:
            self._turn.warn(f"The permission request for {asked['toolCallId']!r} has no allow_once option")
            return CANCELLED
        call = self._translator.subject_of(asked)
        if self._translator.is_surely_host_tool(call):
            return allow
        if self._runs_unasked(call):
            self._translator.allowed(call)
            return allow
        # The host is asked now, before any later update of the same batch is translated.
        response = self._ask_host(call)
        return self._await_decision(call, call.input, response, allow, _outcome(params, "reject_once"))

    def _runs_unasked(self, call: ToolCallState) -> bool:
        if self._agent_decides or (self._ask_about and may_be_one_of(call, self._ask_about, self._declared)):
            return False
        return self._mode == "allow-all" or call.kind in _ALLOWED_KINDS[self._mode]

    def _ask_host(self, call: ToolCallState) -> Awaitable[ApprovalResponseCommand]:
        approval_id = f"acp-permission-{next(self._numbers)}"
        response = self._turn.approval(approval_id)
        self._translator.ask_approval(call, approval_id, mode_asks=self._own_mode_may_ask(call))
        return response

    def _own_mode_may_ask(self, call: ToolCallState) -> bool:
        """An agent does not say why it asks. Its modes trust only the work directory, less dot files such as `.git`."""
        if not (self._ask_about and self._agent_decides) or self._mode == "allow-all":
            return False
        root = os.path.realpath(self._work_dir)
        for location in objects(call.fields, "locations"):
            path = os.path.join(root, os.path.expanduser(codec.mend(str(location.get("path"))).replace("\0", "")))
            parts = os.path.relpath(os.path.realpath(path), root).split("/")
            if parts[0] == ".." or (call.kind not in READ_KINDS and any(part.startswith(".") for part in parts)):
                return True
        return False

    async def _await_decision(
        self,
        call: ToolCallState,
        shown_input: Any,
        response: Awaitable[ApprovalResponseCommand],
        allow: JsonObject,
        reject: JsonObject,
    ) -> JsonObject:
        try:
            approved = (await response)["approved"]
            # An approval holds only for the input that it showed.
            while approved and call.input != shown_input and not self._translator.is_over(call):
                shown_input = call.input
                approved = (await self._ask_host(call))["approved"]
        except TurnAborted:
            return CANCELLED
        call.note_answer(approved=approved)
        if approved:
            call.note_approved_input()
        return allow if approved else reject


def _outcome(params: JsonObject, kind: str) -> JsonObject:
    """The outcome that selects the first option of this kind, or `CANCELLED` if there is none."""
    for option in objects(params, "options"):
        if option.get("kind") == kind and "optionId" in option:
            return {"outcome": {"outcome": "selected", "optionId": option["optionId"]}}
    return CANCELLED
