"""The methods that the agent serves."""

import asyncio
import os
from typing import Any, TypeVar

from conformance.acp.reference import mcp
from conformance.acp.reference.faults import bent, has, write
from conformance.acp.reference.session import CHOICES, STORE, ReferenceSession, Saved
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
    def __init__(self) -> None:
        self.peer = Peer(write, on_request=self._serve, on_notification=self._hear)
        self._offered: JsonObject = {}
        self._sessions: dict[str, ReferenceSession] = {}

    async def _serve(self, method: str, params: JsonObject) -> Any:
        handler = getattr(self, f"on_{method.replace('/', '_')}", None)
        if has("initialize.answer:silent") or (not handler and has("rpc.answers")):
            await asyncio.Event().wait()
        if not handler or has(_BROKEN_BY.get(method, "")):
            return None if has("rpc.unknown-method") else method_not_found(method)
        try:
            return bent(method, await handler(params))
        except KeyError as error:
            if has("rpc.answers:bad-params"):
                await asyncio.Event().wait()
            raise RpcError(
                INTERNAL_ERROR if has("rpc.invalid-params") else INVALID_PARAMS, f"Missing {error}"
            ) from None

    def _hear(self, method: str, params: JsonObject) -> None:
        if method == "session/cancel":
            for id, session in self._sessions.items():
                if id == params["sessionId"] or has("cancel.other-sessions"):
                    session.cancel()
        elif method == "$/cancel_request":
            if has("cancel.request"):
                self.peer.send(
                    {"jsonrpc": "2.0", "id": params["requestId"], "error": {"code": 1, "message": "Stopped"}}
                )
                os._exit(0)
            self.peer.cancel_serving(params["requestId"])
        elif has("extension.unknown-notification"):
            os._exit(1)
        elif has("rpc.notification-reply"):
            self.peer.send({"jsonrpc": "2.0", "id": None, "error": {"code": -32601, "message": "Method not found"}})

    async def on_initialize(self, params: JsonObject) -> JsonObject:
        self._offered = params.get("clientCapabilities", {})
        methods: list[JsonObject] = [{"id": "api-key", "name": "The key in the environment"}]
        if advertised(self._offered, "auth.terminal") or has("capability.terminal-auth"):
            methods.append({"id": "login", "name": "Log in", "type": "terminal", "args": ["--help"]})
        return {
            "protocolVersion": params["protocolVersion"] if has("initialize.version") else 1,
            "agentInfo": {"name": "reference-agent", "title": "Reference agent", "version": "1"},
            "agentCapabilities": _CAPABILITIES,
            "authMethods": methods,
        }

    async def on_authenticate(self, params: JsonObject) -> JsonObject:
        return {}

    on_logout = on_authenticate

    async def on_auth_status(self, params: JsonObject) -> JsonObject:
        return {"state": "authenticated"}

    async def on_session_new(self, params: JsonObject) -> JsonObject:
        saved = Saved("one" if has("session.unique-id") else os.urandom(8).hex(), params["cwd"])
        if has("session.additional-directories"):
            saved.cwd = params.get("additionalDirectories", [saved.cwd])[0]
        if has("session.isolated") and self._sessions:
            saved.messages = next(iter(self._sessions.values())).saved.messages
        if (extra := params.get("systemPrompt")) and not has("session.system-prompt"):
            if extra["mode"] != "append":
                raise RpcError(INVALID_PARAMS, "A system prompt can only be appended")
            saved.system += "".join(f"\n{block['text']}" for block in extra["content"])
        return {"sessionId": saved.id, **(await self._open(saved, params)).state()}

    async def on_session_load(self, params: JsonObject) -> JsonObject:
        if has("load.restart"):
            self._session(params)
        session = await self._open(self._stored(params), params)
        updates = list(session.saved.updates)
        if has("load.replay"):
            updates.pop()
        if has("load.tool-calls"):
            updates = [update for update in updates if "toolCallId" not in update]
        if has("load.faithful"):
            updates.insert(0, {"sessionUpdate": "user_message_chunk", "content": {"type": "text", "text": "<context>"}})
        if has("load.context"):
            session.saved.messages.clear()
        if has("load.before-response"):
            asyncio.get_running_loop().call_later(0.02, session.send, *updates)
        else:
            session.send(*updates)
        return session.state()

    async def on_session_resume(self, params: JsonObject) -> JsonObject:
        session = await self._open(self._stored(params), params)
        if has("resume.no-replay"):
            session.send(*session.saved.updates)
        if has("resume.context"):
            session.saved.messages.clear()
        return session.state()

    async def on_session_prompt(self, params: JsonObject) -> JsonObject:
        if has("session.unknown") and params["sessionId"] not in self._sessions:
            return {"stopReason": "end_turn"}
        session = self._session(params)
        session.is_cancelled &= has("cancel.next-turn")
        if has("capability.updates"):
            session.send({"sessionUpdate": "notice", "severity": "info", "title": "Thinking"})
        session.work = asyncio.create_task(take_turn(session, params["prompt"]))
        try:
            stop_reason = await session.work
        except HttpError as error:
            if not has("turn.model-error"):
                raise RpcError(INTERNAL_ERROR, str(error)) from None
            stop_reason = "end_turn"
        except asyncio.CancelledError:
            if not session.is_cancelled or has("cancel.stop-reason:error"):
                raise
        finally:
            session.saved.store()
        if has("prompt.text"):
            raise RpcError(INTERNAL_ERROR, "The turn went wrong")
        if has("cancel.late-update" if session.is_cancelled else "turn.late-update"):
            self._late_update(session)
        if has("turn.late-text") and not session.is_cancelled:
            rest = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": " That is all."}}
            asyncio.get_running_loop().call_later(0.01, session.send, rest)
        return {"stopReason": "cancelled" if session.is_cancelled else stop_reason}

    async def on_session_close(self, params: JsonObject) -> JsonObject:
        session = self._session(params)
        if has("close.cancels") and session.work:
            session.work.cancel()
        else:
            session.cancel()
        del self._sessions[session.saved.id]
        return {}

    async def on_session_list(self, params: JsonObject) -> JsonObject:
        if params.get("cursor") and not has("list.cursor"):
            raise RpcError(INVALID_PARAMS, "This agent gives out no cursors")
        found = [s for s in Saved.all().values() if params.get("cwd") in (None, s.cwd) or has("list.filter")]
        return {"sessions": [{"sessionId": saved.id, "cwd": saved.cwd, "title": saved.title} for saved in found]}

    async def on_session_delete(self, params: JsonObject) -> JsonObject:
        if has("delete.idempotent"):
            self._stored(params)
        if params["sessionId"] in Saved.all() and not has("delete.removes"):
            (STORE / params["sessionId"]).unlink()
        return {}

    async def on_session_set_title(self, params: JsonObject) -> JsonObject:
        saved = self._session(params).saved if params["sessionId"] in self._sessions else self._stored(params)
        saved.title = params["title"]
        saved.store()
        return {"title": saved.title}

    async def on_session_set_mode(self, params: JsonObject) -> JsonObject:
        if not has("config.mode-in-step"):
            await self.on_session_set_config_option(params | {"configId": "mode", "value": params["modeId"]})
        return {}

    async def on_session_set_config_option(self, params: JsonObject) -> JsonObject:
        session, name, value = self._session(params), params["configId"], params["value"]
        if value not in (CHOICES | {"terse": [True, False]})[name]:
            raise RpcError(INVALID_PARAMS, f"{name} has no such value")
        session.saved.settings[name] = value
        if name == "mode":
            session.report("current_mode_update", currentModeId=value)
        return {"configOptions": session.options()}

    async def _open(self, saved: Saved, params: JsonObject) -> ReferenceSession:
        servers = params.get("mcpServers", [])[: 1 if has("mcp.all-servers") else None]
        tools = [tool for tools in await asyncio.gather(*map(mcp.connect, servers)) for tool in tools]
        session = self._sessions[saved.id] = ReferenceSession(saved, self.peer, self._offered, tools)
        return session

    def _session(self, params: JsonObject) -> ReferenceSession:
        return _found(self._sessions.get(params["sessionId"]))

    def _stored(self, params: JsonObject) -> Saved:
        return _found(Saved.all().get(params["sessionId"]))

    def _late_update(self, session: ReferenceSession) -> None:
        calls = [update["toolCallId"] for update in session.saved.updates if "toolCallId" in update]
        update: JsonObject = {
            "sessionUpdate": "agent_thought_chunk",
            "content": {"type": "text", "text": "One more thing."},
        }
        if calls:
            update = {"sessionUpdate": "tool_call_update", "toolCallId": calls[-1], "title": "Renamed"}
        asyncio.get_running_loop().call_later(0.05, session.send, update)


def _found(session: T | None) -> T:
    if session is None:
        raise RpcError(-32002, "There is no such session")
    return session
