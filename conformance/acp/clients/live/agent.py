"""Our agent outside its turns: it answers whatever a client asks, rightly or not, so that the rules see it all."""

import asyncio
from collections.abc import Callable

from conformance.acp.clients.live.connection import CheckedConnection
from conformance.acp.clients.live.offers import AgentOffer
from conformance.acp.clients.live.turn import AgentTurn, new_id
from conformance.acp.clients.rules.handshake import version_spoken
from conformance.acp.traffic import LOAD, PROMPT, RESUME, TrafficEntry
from harness._util.json_values import JsonObject, as_string
from harness.protocol.jsonrpc import INVALID_PARAMS, METHOD_NOT_FOUND

AUTH_REQUIRED, NOT_FOUND = -32000, -32002

_SLOW_ANSWER_SECONDS = 0.15  # long enough for a client that does not wait to send its next request
_CURSOR = " eyJwYWdlIjogMn0+/= é"  # trimming, decoding and escaping all change it
_MAX_PAGES = 20
_SIGN_IN = ("authenticate", "auth/login")
_EMPTY_RESULTS = ("logout", "auth/logout", "session/delete", "session/set_title")


class CheckAgent:
    """Serves one connection. `sessions` has the directory of each session, and outlives the connection."""

    def __init__(
        self,
        connection: CheckedConnection,
        offer: AgentOffer,
        highest_version: int,
        sessions: dict[str, str],
        on_prompt: Callable[[AgentTurn], None],
    ) -> None:
        self.connection = connection
        self.offer = offer
        self.version = 1
        self.initialize: TrafficEntry | None = None
        self._highest_version = highest_version
        self._sessions = sessions
        self._on_prompt = on_prompt
        self._chosen: JsonObject = {}
        self._turns: list[AgentTurn] = []
        self._pages = 0
        self._is_signed_in = False

    def serve(self, request: TrafficEntry) -> None:
        """Answer a request, now or soon. A prompt is handed on."""
        method = request.method
        if method == "initialize":
            self.initialize = request
            self.version = min(version_spoken(request), self._highest_version)
            self._answer_slowly(request, self.offer.initialize_result(self.version))
        elif method in _SIGN_IN and self.offer.sign_in != "terminal":
            self._is_signed_in = True
            self.connection.answer(request, {})
        elif self.offer.sign_in and not self._is_signed_in:
            self._refuse(request, AUTH_REQUIRED, "Authentication required")
        elif method == PROMPT:
            self._turns.append(
                AgentTurn(self.connection, request, self.version, self._sessions.get(request.session, ""))
            )
            self._on_prompt(self._turns[-1])
        elif method == "session/new":
            id = new_id("session")
            self._sessions[id] = as_string(request.params, "cwd")
            self._answer_slowly(request, {"sessionId": id, **self._settings()})
        elif method in (LOAD, RESUME):
            self._reopen(request)
        elif method == "session/list":
            self._list(request)
        elif method == "session/close":
            self._close(request)
        elif method == "session/set_config_option":
            self._chosen[as_string(request.params, "configId")] = request.params.get("value")
            self.connection.answer(request, {"configOptions": self._settings().get("configOptions", [])})
        elif method == "session/set_mode":
            self._chosen["mode"] = request.params.get("modeId")
            self.connection.answer(request, {})
        elif method in _EMPTY_RESULTS:
            self.connection.answer(request, {})
        else:
            self._refuse(request, METHOD_NOT_FOUND, "Method not found")

    def _settings(self) -> JsonObject:
        return self.offer.session_settings(self.version, self._chosen)

    def _answer_slowly(self, request: TrafficEntry, result: JsonObject) -> None:
        asyncio.get_running_loop().call_later(_SLOW_ANSWER_SECONDS, self.connection.answer, request, result)

    def _refuse(self, request: TrafficEntry, code: int, message: str) -> None:
        error: JsonObject = {"code": code, "message": message}
        if code == NOT_FOUND:
            error["data"] = {"sessionId": request.session}
        self.connection.refuse(request, error)

    def _reopen(self, request: TrafficEntry) -> None:
        self._sessions.setdefault(request.session, as_string(request.params, "cwd"))
        if self.version == 2:
            session = AgentTurn(self.connection, request, self.version, "")
            if request.params.get("replayFrom"):
                session.update("replay_complete")
            session.state("idle")
        self.connection.answer(request, self._settings())

    def _list(self, request: TrafficEntry) -> None:
        """Serve two pages, with the oldest session on the second."""
        self._pages += 1
        cursor = request.params.get("cursor")
        wanted = request.params.get("cwd")
        sessions = [{"sessionId": id, "cwd": cwd} for id, cwd in self._sessions.items() if wanted in (None, cwd)]
        if cursor is None and self._pages <= _MAX_PAGES:
            self.connection.answer(request, {"sessions": sessions[1:], "nextCursor": _CURSOR})
        elif cursor == _CURSOR and self._pages <= _MAX_PAGES:
            self.connection.answer(request, {"sessions": sessions[:1]})
        else:
            self._refuse(request, INVALID_PARAMS, "Invalid cursor")

    def _close(self, request: TrafficEntry) -> None:
        for turn in self._turns:
            if turn.session == request.session:
                turn.end()
        if self.offer.forgets_sessions:
            self._refuse(request, NOT_FOUND, "Resource not found")
        else:
            self.connection.answer(request, {})
