"""Writes one step's answer to an HTTP client."""

from collections.abc import Iterable, Sequence
from itertools import chain

from aiohttp import web

from harness._util.codec import dumps
from mock_sandbox.model.apis.base import Api, event
from mock_sandbox.model.request import ModelRequest
from mock_sandbox.model.steps import Drop, Fail, Hold, Replay, SentPart, Text
from mock_sandbox.model.tools import ModelToolCall

_BATCH_BYTES = 64 * 1024


def json_response(value: object, status: int = 200) -> web.Response:
    """Make a response with `value` as its JSON body."""
    return web.Response(body=dumps(value), status=status, content_type="application/json")


def send_failure(api: type[Api], step: Fail) -> web.Response:
    """Make the error response of a `fail` step."""
    response = json_response(api.error(step.status, step.message) if step.body is None else step.body, step.status)
    response.headers["retry-after-ms"] = "1"  # the official clients obey this, so their retries cost no time
    return response


async def send_replay(http: web.BaseRequest, request: ModelRequest, step: Replay) -> web.StreamResponse:
    """Stream the events of a `replay` step, and then wait at its hold."""
    stream = _EventStream(http, enabled=True)
    await stream.add(event(item["data"], item.get("event")) for item in step.events)
    await stream.flush()
    if step.hold:
        await step.hold.keep(request)
    return stream.response


async def send_reply(
    http: web.BaseRequest, request: ModelRequest, api: Api, parts: Sequence[SentPart]
) -> web.StreamResponse:
    """Send the parts in order: as events if the client asked for a stream, and otherwise as one body at the end."""
    stream = _EventStream(http, enabled=request.conversation.stream)
    await stream.add(api.begin())
    for part in parts:
        match part:
            case Text():
                deltas = (api.delta(part.kind, chunk) for chunk in part.chunks)
                await stream.add(chain.from_iterable(deltas))
            case ModelToolCall():
                request.calls.append(part)
                await stream.add(api.call(part))
            case Hold():
                if part.text:
                    await stream.add(api.delta("text", part.text))
                await stream.flush()
                await part.keep(request)
            case Drop():
                await stream.flush()
                if http.transport:
                    http.transport.close()
                return stream.response
    await stream.add(api.end())
    await stream.flush()
    return stream.response if stream.enabled else json_response(api.whole())


class _EventStream:
    """Sends events in batches. For a client that did not ask for a stream, it discards them."""

    def __init__(self, http: web.BaseRequest, *, enabled: bool) -> None:
        self.enabled = enabled
        self.response = web.StreamResponse(headers={"content-type": "text/event-stream", "cache-control": "no-cache"})
        self._http = http
        self._batch = bytearray()

    async def add(self, events: Iterable[bytes]) -> None:
        for data in events:
            self._batch += data
            if len(self._batch) >= _BATCH_BYTES:
                await self.flush()

    async def flush(self) -> None:
        batch, self._batch = self._batch, bytearray()
        if self.enabled:
            await self.response.prepare(self._http)
            await self.response.write(batch)
