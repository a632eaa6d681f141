"""What the reference client asks of an agent. It uses all that it may, and goes back to its last session."""

import json
import os
import signal
import sys
import time
from collections.abc import Collection
from typing import Any

from conformance.acp.clients.reference.faults import has_fault
from conformance.acp.clients.reference.link import AgentError, AgentGoneError, Message
from conformance.acp.clients.reference.serving import ReferenceServer, crash_if

_INFO = {"name": "reference-client", "version": "1"}
_ELICITATION: Message = {"form": {}, "url": {}}
_CAPABILITIES_1: Message = {
    "fs": {"readTextFile": True, "writeTextFile": True},
    "terminal": True,
    "plan": {},
    "session": {"configOptions": {}},
}
# Where each version has a capability. An empty path is one that all agents have.
_PATHS = {
    "list": ("sessionCapabilities.list", ""),
    "reopen": ("loadSession", ""),
    "close": ("sessionCapabilities.close", ""),
    "delete": ("sessionCapabilities.delete", "session.delete"),
    "systemPrompt": ("sessionCapabilities.systemPrompt", "session.systemPrompt"),
    "additionalDirectories": ("sessionCapabilities.additionalDirectories", "session.additionalDirectories"),
    "image": ("promptCapabilities.image", "session.prompt.image"),
    "http": ("mcpCapabilities.http", "session.mcp.http"),
    "stdio": ("", "session.mcp.stdio"),
}
_NOT_FOUND = -32002
_PIXEL = "R0lGODlhAQABAAAAACH5BAEAAAAALAAAAAABAAEAAAIBAAA="


def run_prompt(executable: str, text: str, versions: Collection[int]) -> None:
    """Run one turn. In version 2 the prompt is sent once more if the agent exits. Raises `AgentError` if it fails."""
    key = os.urandom(8).hex()
    client = ReferenceClient(executable)
    try:
        client.run(text, key, versions)
    except AgentGoneError:
        if client.version == 1:
            raise
        ReferenceClient(executable).run(text, f"{key}-2" if has_fault("prompt.retry-key") else key, versions)


class ReferenceClient:
    """One connection to an agent."""

    def __init__(self, executable: str) -> None:
        self.version = 1
        self._server = ReferenceServer(executable)
        self._link = self._server.link
        self._offer: Message = {}
        self._memory = os.path.expanduser("~/.reference-client-session")

    def run(self, text: str, key: str, versions: Collection[int]) -> None:
        """Open a session, run a turn, and close all."""
        try:
            self._initialize(versions)
            self._misbehave()
            self._sign_in()
            session, settings = self._open_session()
            self._choose_mode(session, settings)
            self._prompt(session, text, key)
            self._close(session)
        finally:
            self._server.close()

    def _has(self, name: str) -> bool:
        found: Any = self._offer.get("agentCapabilities" if self.version == 1 else "capabilities", {})
        for key in filter(None, _PATHS[name][self.version - 1].split(".")):
            found = found.get(key) if isinstance(found, dict) else None
        return found is True or isinstance(found, dict)

    def _initialize(self, versions: Collection[int]) -> None:
        self.version = max(versions)
        auth: Message = {} if has_fault("auth.unasked-terminal") else {"terminal": True if self.version == 1 else {}}
        capabilities = {"elicitation": _ELICITATION, "auth": auth}
        params: Message = {"protocolVersion": 2, "info": _INFO, "capabilities": capabilities}
        if self.version == 1:
            asked = 0 if has_fault("initialize.version") else 1
            params = {
                "protocolVersion": asked,
                "clientInfo": _INFO,
                "clientCapabilities": _CAPABILITIES_1 | capabilities,
            }
        if has_fault("initialize.info"):
            del params["clientInfo" if self.version == 1 else "info"]
        if has_fault("initialize.capabilities"):
            del params["clientCapabilities"]
        result = self._link.start("initialize", params)
        if has_fault("initialize.first"):
            self._link.start("_reference/hello", {})
        self._offer = result()
        chosen = self._offer["protocolVersion"]
        if chosen in versions and chosen != self.version:
            self._initialize({chosen})
        elif chosen != self.version and not (has_fault("initialize.unsupported") and chosen > self.version):
            if has_fault("initialize.unsupported:stays") and chosen > self.version:
                time.sleep(600)
            raise AgentError(f"the agent speaks version {chosen}")

    def _misbehave(self) -> None:
        """The faults that are one more line."""
        if has_fault("transport.stdin"):
            self._link.write(b"debug: connected")
        if has_fault("transport.stdin:flood"):
            self._link.write(b"\n".join([b'{"jsonrpc": "2.0", "method": "_reference/tick"}'] * 6000))
        if has_fault("transport.utf8"):
            self._link.write(b'{"jsonrpc": "2.0", "method": "_reference/caf\xe9"}')
        if has_fault("extension.prefix"):
            self._link.send(method="reference/hello", params={})
        if has_fault("capability.methods") and not self._has("delete"):
            self._link.start("session/delete", {"sessionId": "old"})

    def _sign_in(self) -> None:
        key, method = ("id", "authenticate") if self.version == 1 else ("methodId", "auth/login")
        methods = self._offer.get("authMethods", ())
        takes_any = has_fault("auth.terminal") or has_fault("auth.unasked-terminal")
        ids = [each[key] for each in methods if each.get("type") != "terminal" or takes_any]
        if has_fault("auth.method"):
            ids = ["api-key"]
        if has_fault("extension.prefix:sign-in"):
            method = "authenticate"
        if ids:
            self._link.call(method, methodId=ids[0])

    def _session_params(self) -> Message:
        params: Message = {"cwd": "." if has_fault("path.absolute") else os.getcwd(), "mcpServers": []}
        if self._has("systemPrompt") or has_fault("capability.session-settings"):
            content = [] if has_fault("session.system-prompt") else [{"type": "text", "text": "Be brief."}]
            params["systemPrompt"] = {"mode": "append", "content": content}
        if self._has("additionalDirectories"):
            params["additionalDirectories"] = [os.path.expanduser("~")]
        if self._has("stdio"):
            command = "true" if has_fault("path.absolute:mcp") else "/usr/bin/true"
            kind = {} if self.version == 1 else {"type": "stdio"}
            params["mcpServers"].append({**kind, "name": "local", "command": command, "args": [], "env": []})
        if self._has("http") or has_fault("capability.mcp"):
            params["mcpServers"].append({"type": "http", "name": "web", "url": "http://mcp.invalid/", "headers": []})
        if has_fault("schema.custom-fields"):
            params["theme"] = "dark"
        if has_fault("schema.valid"):
            params["mcpServers"] = "none"
        if has_fault("extension.trace-keys"):
            params["_meta"] = {"traceparent": "request 7"}
        return params

    def _open_session(self) -> tuple[str, Message]:
        params = self._session_params()
        last = None
        if os.path.exists(self._memory):
            with open(self._memory) as file:
                last = json.load(file)
        if self._has("list") and last in self._list() and self._has("reopen"):
            if has_fault("load.system-prompt") or has_fault("resume.system-prompt"):
                params.pop("systemPrompt", None)
            if has_fault("resume.cwd"):
                params["cwd"] = os.path.dirname(params["cwd"])
            method = "session/load" if self.version == 1 else "session/resume"
            return str(last), self._link.call(method, sessionId=last, **params)
        result = self._link.call("session/new", **params)
        with open(self._memory, "w") as file:
            json.dump(result["sessionId"], file)
        return result["sessionId"], result

    def _list(self) -> list[str]:
        ids: list[str] = []
        params: Message = {}
        while True:
            try:
                page = self._link.call("session/list", **params)
            except AgentError:
                return ids
            ids += [session["sessionId"] for session in page["sessions"]]
            if cursor := page.get("nextCursor"):
                params = {"cursor": cursor.strip() if has_fault("list.cursor") else cursor}
            elif not has_fault("list.cursor:no-end"):
                return ids

    def _choose_mode(self, session: str, settings: Message) -> None:
        for option in settings.get("configOptions") or ():
            crash_if("config.unknown-category", option.get("category", "").startswith("_"))
            crash_if("config.unknown-type", option["type"].startswith("_"))
            if option.get("category") != "mode" or option["type"] != "select":
                continue
            value = option["currentValue"]
            if has_fault("config.over-modes"):
                self._link.call("session/set_mode", sessionId=session, modeId=value)
            elif self.version == 1:
                self._link.call("session/set_config_option", sessionId=session, configId=option["id"], value=value)
            else:
                id = option["configId"]
                self._link.call("session/set_config_option", sessionId=session, configId=id, type="id", value=value)

    def _prompt(self, session: str, text: str, key: str) -> None:
        attached = {"type": "resource_link", "name": "pixel.gif", "uri": "file:///pixel.gif"}
        if self._has("image") or has_fault("capability.content"):
            attached = {"type": "image", "mimeType": "image/gif", "data": _PIXEL}
        blocks = [] if has_fault("prompt.not-empty") else [{"type": "text", "text": text}, attached]
        if has_fault("session.known"):
            session = "default"
        params = {"sessionId": session, "prompt": blocks} | ({"idempotencyKey": key} if self.version == 2 else {})
        signal.signal(signal.SIGINT, lambda *_: self._server.cancel(session))
        result = self._link.start("session/prompt", params)
        if self.version == 1 and has_fault("turn.end"):
            return
        result()
        if self.version == 2 and has_fault("turn.end"):
            sys.exit()
        if self.version == 2 and not has_fault("turn.end:closes"):
            self._server.idle.wait(2.8 if has_fault("turn.end:soon") else None)

    def _close(self, session: str) -> None:
        try:
            if self._has("close"):
                self._link.call("session/close", sessionId=session)
        except AgentError as error:
            if error.code != _NOT_FOUND or has_fault("close.not-found"):
                raise
