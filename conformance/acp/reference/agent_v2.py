"""The methods that the agent serves differently in ACP v2."""

import asyncio
import os
from typing import Any

from conformance.acp.reference.agent import ReferenceAgent
from conformance.acp.reference.faults import has_fault, with_faults
from conformance.acp.reference.faults_v2 import with_v2_faults
from conformance.acp.reference.session import ReferenceSession, StoredSession
from conformance.acp.reference.session_v2 import Version2Session
from conformance.acp.reference.turn import take_turn
from harness._util.json_values import JsonObject
from harness.protocol.jsonrpc import INTERNAL_ERROR, INVALID_PARAMS, REQUEST_CANCELLED, Peer, RpcError, method_not_found

_CAPABILITIES: JsonObject = {
    "session": {
        "prompt": {name: {} for name in ("image", "audio", "embeddedContext")},
        "mcp": {"stdio": {}, "http": {}},
        **{name: {} for name in ("delete", "additionalDirectories", "systemPrompt", "title")},
    },
    "auth": {"status": {}},
}
_REMOVED = ("authenticate", "logout", "session/load", "session/set_mode")
_RENAMED = {"auth/login": "authenticate", "auth/logout": "logout"}
_CONTENT_TYPES = ("text", "resource_link", "resource", "image", "audio")
_LONGEST_KEY = 255


# `typing_extensions.override` is left out here, since the agent imports as little as it can.
class Version2Agent(ReferenceAgent):
    """Runs the same sessions, turns and tools. A prompt is answered at once, and its turn ends with `idle`."""

    session_class = Version2Session

    def __init__(self, peer: Peer) -> None:
        super().__init__(peer)
        self._turns: dict[str, asyncio.Task[None]] = {}

    async def handle_request(self, method: str, params: JsonObject) -> Any:
        """Answer a request, by its name in v2."""
        if method in _REMOVED:
            return method_not_found(method)
        return with_v2_faults(method, await super().handle_request(_RENAMED.get(method, method), params))

    async def _on_initialize(self, params: JsonObject) -> JsonObject:
        result = await super()._on_initialize(params | {"clientCapabilities": params.get("capabilities") or {}})
        methods = [{"type": "agent", "methodId": method.pop("id")} | method for method in result["authMethods"]]
        return {
            "protocolVersion": params["protocolVersion"] if has_fault("v2.initialize.version") else 2,
            "info": result["agentInfo"],
            "capabilities": _CAPABILITIES,
            "authMethods": methods,
        }

    async def _on_session_prompt(self, params: JsonObject) -> JsonObject:
        if has_fault("session.unknown") and params["sessionId"] not in self._sessions:
            return {"messageId": "lost"}
        session = self._active(params)
        key = params.get("idempotencyKey")
        if has_fault("v2.prompt.inserted") and key == "":
            session.insert(params["prompt"], None)
        _check_prompt(params["prompt"], key)
        keys = {} if has_fault("v2.prompt.idempotent") else session.saved.keys
        while key not in keys and (earlier := self._turns.get(session.saved.id)):
            await asyncio.shield(earlier)
            if session.is_cancelled and key not in keys:
                code = INTERNAL_ERROR if has_fault("v2.prompt.withdrawn") else REQUEST_CANCELLED
                raise RpcError(code, "The prompt was cancelled while it waited")
        if key in keys:
            return {"messageId": keys[key]}
        message_id = session.insert(params["prompt"], key)
        session.set_state("running")
        work = session.start_turn(take_turn(session, params["prompt"]))
        turn = self._turns[session.saved.id] = asyncio.create_task(self._report_ending(session, work))
        if has_fault("v2.prompt.acknowledged-early"):
            await asyncio.shield(turn)
        return {"messageId": message_id}

    async def _report_ending(self, session: Version2Session, work: asyncio.Task[str]) -> None:
        try:
            ending = with_faults("session/prompt", await self._end_turn(session, work))
        except (Exception, asyncio.CancelledError) as error:
            ending = {"stopReason": "error", "error": {"code": INTERNAL_ERROR, "message": str(error)}}
        del self._turns[session.saved.id]
        session.set_state("idle", **ending)

    async def _on_session_resume(self, params: JsonObject) -> JsonObject:
        cursor = params.get("replayFrom")
        if cursor is not None and cursor["type"] != "start" and not has_fault("v2.resume.unknown-cursor"):
            raise RpcError(INVALID_PARAMS, "A replay can only begin at the start")
        result = await (super()._on_session_resume(params) if cursor is None else self._on_session_load(params))
        session = self._active(params)
        if has_fault("v2.prompt.idempotent-restart"):
            session.saved.keys.clear()
        if cursor is not None and not has_fault("v2.replay.marker"):
            session.send({"sessionUpdate": "replay_complete"})
        if not has_fault("v2.resume.state"):
            session.set_state(session.foreground_state)
        return result

    async def _on_session_close(self, params: JsonObject) -> JsonObject:
        if params["sessionId"] not in self._sessions and not has_fault("v2.close.unknown"):
            return {}
        session = self._active(params)
        await super()._on_session_close(params)
        turn = self._turns.get(session.saved.id)
        if turn and not has_fault("v2.close.idle-first"):
            await asyncio.shield(turn)
        if has_fault("v2.close.silent"):
            asyncio.get_running_loop().call_later(0.01, session.send, {"sessionUpdate": "usage_update", "used": 0})
        return {}

    async def _on_session_set_config_option(self, params: JsonObject) -> JsonObject:
        try:
            return await super()._on_session_set_config_option(params)
        except (KeyError, RpcError):
            if not has_fault("v2.config.invalid"):
                raise
            return {"configOptions": self._session(params).options()}

    async def _on_tool_call_cancel(self, params: JsonObject) -> JsonObject:
        self._active(params).cancel_call(params["toolCallId"])
        return {}

    async def _on_terminal_cancel(self, params: JsonObject) -> JsonObject:
        self._active(params).cancel_terminal(params["terminalId"])
        return {}

    async def _open(self, saved: StoredSession, params: JsonObject) -> ReferenceSession:
        servers = params.get("mcpServers", [])
        usable = {server["name"]: server for server in servers if _is_usable(server)}
        if len(usable) < len(servers) and not has_fault("v2.mcp.invalid"):
            raise RpcError(INVALID_PARAMS, "Each MCP server needs its own name, and HTTP or an absolute command")
        if saved.id in self._turns and saved.id in self._sessions:  # a resume in the middle of a turn
            session = self._active({"sessionId": saved.id})
            session.restart_messages()
            return session
        return await super()._open(saved, params | {"mcpServers": list(usable.values())})

    def _late_update(self, session: ReferenceSession) -> None:
        rest = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": ""}}
        asyncio.get_running_loop().call_later(0.05, session.send, rest)

    def _active(self, params: JsonObject) -> Version2Session:
        session = self._session(params)
        assert isinstance(session, Version2Session)
        return session


def _check_prompt(prompt: list[JsonObject], key: object) -> None:
    is_key = isinstance(key, str) and 0 < len(key) <= _LONGEST_KEY
    if key is not None and not is_key and not has_fault("v2.prompt.key-invalid"):
        raise RpcError(INVALID_PARAMS, f"idempotencyKey must have 1 to {_LONGEST_KEY} characters")
    is_known = all(block["type"] in _CONTENT_TYPES for block in prompt)
    if not prompt or not (is_known or has_fault("v2.prompt.unknown-content")):
        raise RpcError(INVALID_PARAMS, "A prompt needs content, all of a known type")


def _is_usable(server: JsonObject) -> bool:
    return server["type"] == "http" or (server["type"] == "stdio" and os.path.isabs(server["command"]))
