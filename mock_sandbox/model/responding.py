"""Writes one step's answer to an HTTP client."""

from collections.abc import Iterable, Sequence

from aiohttp import web

from harness._util.codec import dumps
from mock_sandbox.model.apis.base import Api, event
from mock_sandbox.model.request import ModelRequest
from mock_sandbox.model.steps import Drop, Fail, Hold, Replay, Text
from mock_sandbox.model.tools import ModelToolCall

_BATCH_BYTES = 64 * 1024


def json_response(value: object, status: int = 200) -> web.Response:
    return web.Response(body=dumps(value), status=status, content_type="application/json")


def send_failure(api: type[Api], step: Fail) -> web.Response:
    response = json_response(api.error(step.status, step.message) if step.body is None else step.body, step.status)
    response.headers["retry-after-ms"] = "1"  # the official clients obey this, so their retries cost no time
    return response


async def send_replay(http: web.BaseRequest, request: ModelRequest, step: Replay) -> web.StreamResponse:
    stream = _EventStream(http, enabled=True)
    await stream.add(event(item["data"], item.get("event")) for item in step.events)
    await stream.flush()
    if step.hold:
        await step.hold.keep(request)
    return stream.response


async def send_reply(
    http: web.BaseRequest, api: Api, parts: Sequence[Text | ModelToolCall | Hold | Drop]
) -> web.StreamResponse:
    stream = _EventStream(http, enabled=api.request.conversation.stream)
    await stream.add(api.begin())
    for part in parts:
        match part:
            case Text():
                await stream.add(data for chunk in part.chunks for data in api.delta(part.kind, chunk))
            case ModelToolCall():
                api.request.calls.append(part)
                await stream.add(api.call(part))
            case Hold():
                await stream.add(api.delta("text", part.text) if part.text else ())
                await stream.flush()
                await part.keep(api.request)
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
