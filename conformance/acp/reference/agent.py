"""The methods that the agent serves in ACP v1, on which those of v2 build."""

import asyncio
import os
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from conformance.acp.reference import mcp
from conformance.acp.reference.faults import has_fault, with_faults
from conformance.acp.reference.session import CHOICES, STORE, ReferenceSession, StoredSession
from conformance.acp.reference.turn import take_turn
from conformance.acp.reference.web import HttpError
from conformance.acp.shapes import advertised
from harness._util.json_values import JsonObject
from harness.protocol.jsonrpc import INTERNAL_ERROR, INVALID_PARAMS, Peer, RpcError, method_not_found

T = TypeVar("T")

_CAPABILITIES = {
    "loadSession": True,
    "promptCapabilities": dict.fromkeys(("image", "audio", "embeddedContext"), True),
    "mcpCapabilities": {"http": True, "sse": True},
    "sessionCapabilities": {
        name: {} for name in ("list", "delete", "resume", "close", "additionalDirectories", "systemPrompt", "title")
    },
    "auth": {"logout": {}, "status": {}},
}
# The faults that make a method fail outright.
_BROKEN_BY = {
    "initialize": "initialize.answer",
    "authenticate": "auth.authenticate",
    "logout": "auth.logout",
    "auth/status": "auth.status",
    "session/new": "session.new",
    "session/set_mode": "mode.set",
}


class ReferenceAgent:
    """Serves each ACP method with the handler that is named after it, such as `_on_session_new`."""

    session_class: type[ReferenceSession] = ReferenceSession

    def __init__(self, peer: Peer) -> None:
        self._peer = peer
        self._client_capabilities: JsonObject = {}
        self._sessions: dict[str, ReferenceSession] = {}

    async def handle_request(self, method: str, params: JsonObject) -> Any:
        """Return a request's result. Raises `RpcError` to refuse it."""
        handler = getattr(self, f"_on_{method.replace('/', '_')}", None)
        if has_fault("initialize.answer:silent") or (not handler and has_fault("rpc.answers")):
            await asyncio.Event().wait()
        if not handler or has_fault(_BROKEN_BY.get(method, "")):
            return None if has_fault("rpc.unknown-method") else method_not_found(method)
        try:
            return with_faults(method, await handler(params))
        except KeyError as error:
            if has_fault("rpc.answers:bad-params"):
                await asyncio.Event().wait()
            code = INTERNAL_ERROR if has_fault("rpc.invalid-params") else INVALID_PARAMS
            raise RpcError(code, f"Missing {error}") from None

    def handle_notification(self, method: str, params: JsonObject) -> None:
        """Act on a notification."""
        if method == "session/cancel":
            for id, session in self._sessions.items():
                if id == params["sessionId"] or has_fault("cancel.other-sessions"):
                    session.cancel()
        elif method == "$/cancel_request":
            if has_fault("cancel.request"):
                self._peer.send(
                    {"jsonrpc": "2.0", "id": params["requestId"], "error": {"code": 1, "message": "Stopped"}}
                )
                os._exit(0)
            self._peer.cancel_serving(params["requestId"])
        elif has_fault("extension.unknown-notification"):
            os._exit(1)
        elif has_fault("rpc.notification-reply"):
            self._peer.send({"jsonrpc": "2.0", "id": None, "error": {"code": -32601, "message": "Method not found"}})

    async def _on_initialize(self, params: JsonObject) -> JsonObject:
        self._client_capabilities = params.get("clientCapabilities", {})
        methods: list[JsonObject] = [{"id": "api-key", "name": "The key in the environment"}]
        if advertised(self._client_capabilities, "auth.terminal") or has_fault("capability.terminal-auth"):
            methods.append({"id": "login", "name": "Log in", "type": "terminal", "args": ["--help"]})
        return {
            "protocolVersion": params["protocolVersion"] if has_fault("initialize.version") else 1,
            "agentInfo": {"name": "reference-agent", "title": "Reference agent", "version": "1"},
            "agentCapabilities": _CAPABILITIES,
            "authMethods": methods,
        }

    async def _on_authenticate(self, params: JsonObject) -> JsonObject:
        return {}

    _on_logout = _on_authenticate

    async def _on_auth_status(self, params: JsonObject) -> JsonObject:
        return {"state": "authenticated"}

    async def _on_session_new(self, params: JsonObject) -> JsonObject:
        cwd = params["cwd"]
        if has_fault("session.additional-directories"):
            cwd = params.get("additionalDirectories", [cwd])[0]
        messages = []
        if has_fault("session.isolated") and self._sessions:
            messages = next(iter(self._sessions.values())).saved.messages
        system = "You are a coding agent."
        extra = params.get("systemPrompt")
        if extra and not has_fault("session.system-prompt"):
            if extra["mode"] != "append":
                raise RpcError(INVALID_PARAMS, "A system prompt can only be appended")
            system += "".join(f"\n{block['text']}" for block in extra["content"])
        id = "one" if has_fault("session.unique-id") else os.urandom(8).hex()
        session = await self._open(StoredSession(id, cwd, system, messages=messages), params)
        return {"sessionId": id, **session.state()}

    async def _on_session_load(self, params: JsonObject) -> JsonObject:
        if has_fault("load.restart"):
            self._session(params)
        session = await self._open(self._stored(params), params)
        updates = list(session.saved.updates)
        if has_fault("load.replay"):
            updates.pop()
        if has_fault("load.tool-calls"):
            updates = [update for update in updates if "toolCallId" not in update]
        if has_fault("load.faithful"):
            updates.insert(0, {"sessionUpdate": "user_message_chunk", "content": {"type": "text", "text": "<context>"}})
        if has_fault("load.context"):
            session.saved.forget_messages()
        if has_fault("load.context:no-results"):
            session.saved.forget_results()
        if has_fault("load.before-response"):
            asyncio.get_running_loop().call_later(0.02, session.send, *updates)
        else:
            session.send(*updates)
        return session.state()

    async def _on_session_resume(self, params: JsonObject) -> JsonObject:
        session = await self._open(self._stored(params), params)
        if has_fault("resume.no-replay"):
            session.send(*session.saved.updates)
        if has_fault("resume.context"):
            session.saved.forget_messages()
        return session.state()

    async def _on_session_prompt(self, params: JsonObject) -> JsonObject:
        if has_fault("session.unknown") and params["sessionId"] not in self._sessions:
            return {"stopReason": "end_turn"}
        session = self._session(params)
        if has_fault("capability.updates"):
            session.send({"sessionUpdate": "notice", "severity": "info", "title": "Thinking"})
        session.saved.add_prompt(params["prompt"])
        return await self._end_turn(session, session.start_turn(take_turn(session, params["prompt"])))

    async def _end_turn(self, session: ReferenceSession, work: asyncio.Task[str]) -> JsonObject:
        try:
            stop_reason = await work
        except HttpError as error:
            if has_fault("turn.model-error:forgets"):
                session.saved.forget_messages()
            if not has_fault("turn.model-outage" if error.status >= 500 else "turn.model-error"):
                raise RpcError(INTERNAL_ERROR, str(error)) from None
            stop_reason = "end_turn"
        except asyncio.CancelledError:
            if not session.is_cancelled or has_fault("cancel.stop-reason:error"):
                raise
        finally:
            session.saved.store()
        if has_fault("prompt.text"):
            raise RpcError(INTERNAL_ERROR, "The turn went wrong")
        if has_fault("cancel.late-update" if session.is_cancelled else "turn.late-update"):
            self._late_update(session)
        if has_fault("turn.late-text") and not session.is_cancelled:
            rest = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": " That is all."}}
            asyncio.get_running_loop().call_later(0.01, session.send, rest)
        return {"stopReason": "cancelled" if session.is_cancelled else stop_reason}

    async def _on_session_close(self, params: JsonObject) -> JsonObject:
        session = self._session(params)
        if has_fault("close.cancels") and session.work:
            session.work.cancel()
        else:
            session.close()
        del self._sessions[session.saved.id]
        return {}

    async def _on_session_list(self, params: JsonObject) -> JsonObject:
        if params.get("cursor") and not has_fault("list.cursor"):
            raise RpcError(INVALID_PARAMS, "This agent gives out no cursors")
        found = [
            s for s in StoredSession.all().values() if params.get("cwd") in (None, s.cwd) or has_fault("list.filter")
        ]
        return {"sessions": [{"sessionId": saved.id, "cwd": saved.cwd, "title": saved.title} for saved in found]}

    async def _on_session_delete(self, params: JsonObject) -> JsonObject:
        if has_fault("delete.idempotent"):
            self._stored(params)
        if params["sessionId"] in StoredSession.all() and not has_fault("delete.removes"):
            (STORE / params["sessionId"]).unlink()
        return {}

    async def _on_session_set_title(self, params: JsonObject) -> JsonObject:
        saved = self._session(params).saved if params["sessionId"] in self._sessions else self._stored(params)
        saved.set_title(params["title"])
        return {"title": saved.title}

    async def _on_session_set_mode(self, params: JsonObject) -> JsonObject:
        if not has_fault("config.mode-in-step"):
            await self._on_session_set_config_option(params | {"configId": "mode", "value": params["modeId"]})
        return {}

    async def _on_session_set_config_option(self, params: JsonObject) -> JsonObject:
        session = self._session(params)
        name = params["configId"]
        value = params["value"]
        if value not in (CHOICES | {"terse": [True, False]})[name]:
            raise RpcError(INVALID_PARAMS, f"{name} has no such value")
        session.set_option(name, value)
        return {"configOptions": session.options()}

    async def _open(self, saved: StoredSession, params: JsonObject) -> ReferenceSession:
        servers = params.get("mcpServers", [])
        if has_fault("mcp.all-servers"):
            servers = servers[:1]
        if has_fault("mcp.on-load") and "sessionId" in params:
            servers = []
        if has_fault("session.cwd:on-load") and "sessionId" in params:
            saved = replace(saved, cwd=str(Path.home()))
        tools = []
        for server_tools in await asyncio.gather(*map(mcp.connect, servers)):
            tools += server_tools
        session = self._sessions[saved.id] = self.session_class(saved, self._peer, self._client_capabilities, tools)
        return session

    def _session(self, params: JsonObject) -> ReferenceSession:
        return _found(self._sessions.get(params["sessionId"]), params)

    def _stored(self, params: JsonObject) -> StoredSession:
        return _found(StoredSession.all().get(params["sessionId"]), params)

    def _late_update(self, session: ReferenceSession) -> None:
        calls = [update["toolCallId"] for update in session.saved.updates if "toolCallId" in update]
        update: JsonObject = {
            "sessionUpdate": "agent_thought_chunk",
            "content": {"type": "text", "text": "One more thing."},
        }
        if calls:
            update = {"sessionUpdate": "tool_call_update", "toolCallId": calls[-1], "title": "Renamed"}
        asyncio.get_running_loop().call_later(0.05, session.send, update)


def _found(session: T | None, params: JsonObject) -> T:
    if session is None:
        data = None if has_fault("v2.session.not-found") else {"sessionId": params["sessionId"]}
        raise RpcError(-32002, "There is no such session", data)
    return session
