"""Passes requests on to a real model and its responses back as they come, and saves both at the end."""

import math
import time
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import aiohttp
from aiohttp import web

from harness import limits
from harness._util.codec import dumps_text
from harness._util.json_values import JsonObject
from harness._util.redaction import Secrets, keep_start, spans_of_logins
from harness.errors import LimitError, SettingsError
from harness.sandbox.network.host_proxy import ProxyError
from harness.terminal import printable
from mock_sandbox.gateway.outbound.dialling import explain
from mock_sandbox.model.apis.base import Api
from mock_sandbox.model.recorded.cassette import Cassette, Exchange, check_writable, write_cassette
from mock_sandbox.model.recorded.clock import days_now
from mock_sandbox.model.recorded.content import ContentReader
from mock_sandbox.model.recorded.errors import CassetteError
from mock_sandbox.model.recorded.keys import Keys, is_unlike_a_word
from mock_sandbox.model.recorded.response import Edit, Ending, RecordedResponse, json_or_text, read_events
from mock_sandbox.model.recorded.upstream import Upstream, real_key
from mock_sandbox.model.request import ModelRequest
from mock_sandbox.model.responding import send_failure
from mock_sandbox.model.steps import fail

# The rest would tell the client things that a replay cannot, and some of them name the account.
_HEADERS_PASSED_BACK = ("content-type", "retry-after", "retry-after-ms", "x-should-retry")


@dataclass(eq=False)
class _Capture:
    """An exchange so far. Until it has ended otherwise, it counts as aborted."""

    request: ModelRequest
    query: dict[str, str]
    work_dir: str | None
    status: int | None = None
    headers: dict[str, str] = field(default_factory=dict)
    body: bytearray = field(default_factory=bytearray)
    ending: Ending = "aborted"
    seconds: float = 0


class Recorder:
    """One recording.

    Args:
        path: The cassette's file.
        record_from: The model's base URL, or `auto`.

    Raises:
        CassetteError: The file cannot be written, or is not a cassette.
    """

    def __init__(self, path: Path, record_from: str) -> None:
        check_writable(path)
        self._path = path
        self._keys = Keys()
        self._days = days_now()
        self._captures: list[_Capture] = []
        self._made_up: dict[str, bool] = {}
        self._failure: CassetteError | None = None
        self._upstream = Upstream(record_from)

    async def respond(
        self, http: web.BaseRequest, api: type[Api], request: ModelRequest, work_dir: str | None
    ) -> web.StreamResponse:
        """Answer a request with what the real model says."""
        self._keys.learn(request.headers, http.query, request.body)
        capture = _Capture(request, dict(http.query), work_dir)
        self._captures.append(capture)
        started = time.monotonic()
        response = web.StreamResponse()
        try:
            async with await self._upstream.send(request, http.query) as answer:
                await self._pass_back(answer, http, response, capture)
        except (aiohttp.ClientConnectorError, ProxyError, TimeoutError, SettingsError) as error:
            # The text of aiohttp's other errors has the URL, and so perhaps a key.
            reason = str(error) or "timed out"
            if isinstance(error, aiohttp.ClientConnectorCertificateError):
                reason = explain(error.certificate_error)
            self._fail(request, f"cannot be reached ({reason})")
        except LimitError as error:
            self._fail(request, str(error))
        except aiohttp.ClientError:
            if http.transport is None or http.transport.is_closing():
                raise ConnectionResetError from None  # it is our client that has left
            capture.ending = "dropped"
        finally:
            capture.seconds = time.monotonic() - started
        if request.error and not response.prepared:
            return send_failure(api, fail(400, f"Recorded model: {request.error}"))
        if capture.ending != "whole" and http.transport:
            http.transport.close()
        return response

    def problem(self) -> CassetteError | None:
        """Why the recording has failed, if it has."""
        return self._failure

    def check(self) -> None:
        """Raise `CassetteError` if the recording has failed, or has nothing to put in the place of an old one."""
        if self._failure:
            raise self._failure
        if not self._path.exists():
            return
        statuses = [each.status for each in self._captures if each.status and not each.request.side_call]
        if not any(each.status and each.status < 300 for each in self._captures):
            raise CassetteError(f"The model gave no reply to record, so {self._path} is left as it was.")
        if statuses and (statuses[-1] == 429 or statuses[-1] >= 500):
            raise CassetteError(
                f"The model's last answer had the status {statuses[-1]}, so {self._path} is left as it was. "
                "To record that error, delete the file first."
            )

    def save(self) -> None:
        """Write the cassette. Raises `CassetteError` if that cannot be done."""
        # Only now are all secrets known, and an early request may hold one that a later one uses as its key.
        reader = ContentReader(self._keys.in_text)
        exchanges = [
            Exchange(number, reader.read(each.request), self._response(each), each.request.side_call, each.work_dir)
            for number, each in enumerate(self._captures, 1)
        ]
        write_cassette(self._path, Cassette(frozenset(self._days | days_now()), exchanges))

    async def close(self) -> None:
        """Close the connections to the model."""
        await self._upstream.close()

    async def _pass_back(
        self, answer: aiohttp.ClientResponse, http: web.BaseRequest, response: web.StreamResponse, capture: _Capture
    ) -> None:
        capture.status = answer.status
        capture.headers = {name: answer.headers[name] for name in _HEADERS_PASSED_BACK if name in answer.headers}
        if 300 <= answer.status < 400 or answer.status > 599:
            return self._fail(capture.request, f"answered with the status {answer.status}, which cannot be recorded")
        response.set_status(answer.status)
        response.headers.update(capture.headers)
        await response.prepare(http)
        sent = 0
        async for chunk in answer.content.iter_any():
            capture.body += chunk
            if len(capture.body) > limits.FRAME_BYTES:
                raise LimitError(f"sent a response past the limit of {limits.FRAME_BYTES} bytes")
            if b"\n" in chunk:  # whole lines, so that no key is cut in two
                end = capture.body.rfind(b"\n") + 1
                await response.write(_without_real_key(capture.body[sent:end], capture.request))
                sent = end
        capture.ending = "whole"
        if answer.status in (401, 403):
            secrets = self._keys.in_error(capture.request.headers, capture.query)
            said = keep_start(secrets.hide(capture.body.decode(errors="replace")), 300)
            self._fail(capture.request, f"refused the key with the status {answer.status}: {printable(said)}")
        await response.write(_without_real_key(capture.body[sent:], capture.request))

    def _fail(self, request: ModelRequest, what: str) -> None:
        error = CassetteError(
            f"Nothing is saved in {self._path}, because {self._upstream.base_url(request.api)} {what}"
        )
        request.error = error
        self._failure = self._failure or error

    def _response(self, capture: _Capture) -> RecordedResponse:
        text = capture.body.decode(errors="replace")
        fields: JsonObject = {"status": capture.status, "ending": capture.ending}
        if capture.headers.get("x-should-retry") in ("true", "false"):
            fields["should_retry"] = capture.headers["x-should-retry"]
        if "text/event-stream" in capture.headers.get("content-type", ""):
            events = fields["events"] = read_events(text + "\n\n" if capture.ending == "whole" else text)
            if events and events[-1].is_last:  # some clients leave at this event, and do not wait for the end
                fields["ending"] = "whole"
        elif text:
            fields |= json_or_text(text, "body")
        if fields["ending"] == "aborted":
            fields["seconds"] = math.ceil(capture.seconds)
        response = RecordedResponse(**fields)
        if response.succeeded:
            return response.edited(partial(self._hiding_in_reply, capture))
        return _hidden(response, self._keys.in_error(capture.request.headers, capture.query))

    def _hiding_in_reply(self, capture: _Capture, text: str) -> list[Edit]:
        """A password that the model made up, as for an example, is no secret, and a replay must write it too."""
        secrets = self._keys.in_text
        kept = {(start, end) for start, end in spans_of_logins(text) if self._is_made_up(text[start:end], capture)}
        return [(start, end, "<hidden>") for start, end in secrets.find(text) if (start, end) not in kept]

    def _is_made_up(self, password: str, capture: _Capture) -> bool:
        """Whether a reply had it before any request did. Replies must be asked about in their order."""
        if password not in self._made_up:
            so_far = self._captures[: self._captures.index(capture) + 1]
            was_told = any(password in _logins_in(dumps_text(each.request.body)) for each in so_far)
            self._made_up[password] = not was_told and not self._keys.in_text.find(password)
        return self._made_up[password]


def _logins_in(text: str) -> set[str]:
    return {text[start:end] for start, end in spans_of_logins(text)}


def _hidden(response: RecordedResponse, secrets: Secrets) -> RecordedResponse:
    return response.edited(lambda text: [(start, end, "<hidden>") for start, end in secrets.find(text)])


def _without_real_key(data: bytearray, request: ModelRequest) -> bytearray:
    """An error may quote the key that was put in place of the client's dummy, and the client may be in a sandbox."""
    key = real_key(request.api)
    if key and key != request.api_key and is_unlike_a_word(key):
        return data.replace(key.encode(), b"<hidden>")
    return data
