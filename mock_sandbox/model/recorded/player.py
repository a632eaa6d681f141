"""Answers requests from a cassette. It opens no connection."""

import asyncio
from collections.abc import Iterable
from pathlib import Path

from aiohttp import web

from harness._util.codec import dumps
from mock_sandbox.model.apis.base import Api
from mock_sandbox.model.recorded.cassette import read_cassette
from mock_sandbox.model.recorded.content import ContentReader
from mock_sandbox.model.recorded.errors import CassetteMismatchError
from mock_sandbox.model.recorded.keys import Keys
from mock_sandbox.model.recorded.matching import ExchangeMatcher
from mock_sandbox.model.recorded.response import RecordedResponse
from mock_sandbox.model.recorded.variables import VariableFinder
from mock_sandbox.model.request import ModelRequest
from mock_sandbox.model.responding import send_failure
from mock_sandbox.model.steps import fail

ABORT_GRACE_SECONDS = 60  # how much longer than in the recording a client may take to abort


class Player:
    """One replay of a cassette.

    Args:
        path: The cassette's file.
        finder: What finds the variables.
        ignore_fields: Settings that are not compared.

    Raises:
        CassetteError: The file is missing, damaged or newer.
    """

    def __init__(self, path: Path, finder: VariableFinder, ignore_fields: Iterable[str]) -> None:
        self._path = path
        self._matcher = ExchangeMatcher(path, read_cassette(path), finder, ignore_fields)
        self._keys = Keys(public=path.read_text(encoding="utf-8"))
        self._reader = ContentReader(self._keys.in_text)
        self._mismatches: list[tuple[ModelRequest, CassetteMismatchError]] = []

    async def respond(
        self, http: web.BaseRequest, api: type[Api], request: ModelRequest, work_dir: str | None
    ) -> web.StreamResponse:
        """Send the recorded response, or an HTTP 400 with the difference, which clients do not retry."""
        self._keys.learn(request.headers, http.query, request.body)
        try:
            response = self._matcher.take(self._reader.read(request), work_dir)
        except CassetteMismatchError as error:
            self._note(request, error)
            return send_failure(api, fail(400, f"Recorded model: {error}"))
        sent = await _send(http, response)
        if response.ending == "aborted":
            # The handler is cancelled when the client leaves.
            await asyncio.sleep(response.seconds + ABORT_GRACE_SECONDS)
            problem = f"A request was aborted when {self._path} was recorded, but this run waited for the rest."
            self._note(request, CassetteMismatchError(problem))
        if response.ending != "whole" and http.transport:
            http.transport.close()
        return sent

    def problem(self) -> CassetteMismatchError | None:
        """The first request that has left the recording, if any has."""
        for request, error in self._mismatches:
            if request.side_call != "title":
                return error
        # An agent asks for a title in the background, so it may or may not get to that before its session ends. Only
        # if both runs did, and asked differently, has something changed.
        if self._mismatches and any(exchange.side_call == "title" for exchange in self._matcher.unused):
            return self._mismatches[0][1]
        return None

    def check(self) -> None:
        """Raise `CassetteMismatchError` if a request has left the recording, or a reply is left over."""
        if problem := self.problem():
            raise problem
        # A client may abort sooner than it did, before its request is sent.
        needed = [each for each in self._matcher.unused if each.response.ending != "aborted"]
        if missed := [each for each in needed if each.side_call != "title"]:
            raise self._matcher.never_asked(missed)

    def _note(self, request: ModelRequest, error: CassetteMismatchError) -> None:
        request.error = error
        self._mismatches.append((request, error))


async def _send(http: web.BaseRequest, recorded: RecordedResponse) -> web.StreamResponse:
    if recorded.status is None:
        return web.StreamResponse()
    if recorded.events is not None:
        kind, body = "text/event-stream", b"".join(event.encode() for event in recorded.events)
    elif recorded.body is not None:
        kind, body = "application/json", dumps(recorded.body)
    else:
        kind, body = "text/plain", (recorded.text or "").encode(errors="replace")
    headers = {"content-type": kind, "retry-after-ms": "1"}  # the official clients obey this, so retries cost no time
    if recorded.should_retry:
        headers["x-should-retry"] = recorded.should_retry
    if recorded.ending == "whole":
        return web.Response(status=recorded.status, headers=headers, body=body)
    response = web.StreamResponse(status=recorded.status, headers=headers)
    await response.prepare(http)
    await response.write(body)
    return response
