"""History that the server keeps: OpenAI's `previous_response_id`, and Anthropic's threads."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from harness._util.codec import dumps
from harness._util.json_values import JsonObject, dig
from mock_sandbox.model.apis.base import Api
from mock_sandbox.model.apis.openai_responses import input_items
from mock_sandbox.model.ids import digest
from mock_sandbox.model.request import ModelRequest
from mock_sandbox.model.rules.refusal import RefusedRequestError
from mock_sandbox.model.steps import Hold, Reply, SentPart, Text
from mock_sandbox.model.tools import ModelToolCall

_ID_PREFIXES = {"anthropic": "msg_", "openai-responses": "resp_"}
_STORED_FIELDS = ("model", "system", "tools", "messages", "thread", "input", "previous_response_id")


@dataclass
class _StoredResponse:
    api: type[Api]
    request: ModelRequest
    id: str
    parts: Sequence[SentPart]

    @cached_property
    def body(self) -> JsonObject:
        """The whole response. It is written anew, so it does not matter how far the client has read."""
        writer = self.api(self.request, Reply([]), self.id)
        events = [*writer.begin()]
        for part in self.parts:
            if isinstance(part, ModelToolCall):
                events += writer.call(part)
            elif isinstance(part, Text) and any(part.chunks):
                events += writer.delta(part.kind, "".join(part.chunks))
            elif isinstance(part, Hold) and part.text:
                events += writer.delta("text", part.text)
        events += writer.end()
        return writer.whole()


class StoredHistory:
    """The responses that a later request may continue from."""

    def __init__(self) -> None:
        self._responses: dict[str, _StoredResponse] = {}
        # A thread's response can be continued once. Conversations that are the same in every byte share their ids.
        self._continuations_left: Counter[str] = Counter()

    def store(self, api: type[Api], request: ModelRequest, id: str, parts: Sequence[SentPart]) -> str:
        """Keep a response if the request asks for that. Return its id, which then stands for all that is kept."""
        if not _is_stored(request):
            return id
        id = digest(id, dumps([request.body.get(name) for name in _STORED_FIELDS]), parts)
        name = _ID_PREFIXES[api.name] + id
        self._responses[name] = _StoredResponse(api, request, id, parts)
        self._continuations_left[name] += 1
        return id

    def note_answered(self, request: ModelRequest) -> None:
        """Note that a request got its whole answer, so that a thread has moved on."""
        if previous := _previous_id(request):
            self._continuations_left[previous] -= 1

    def check(self, request: ModelRequest) -> None:
        """Raise `RefusedRequestError` if the request may not continue from the response that it names."""
        previous = _previous_id(request)
        if previous is None:
            return
        stored = self._previous(request)
        if request.api == "anthropic":
            self._check_thread(request, previous, stored)
        elif stored is None:
            message = f"Previous response with id '{previous}' not found."
            raise RefusedRequestError(message, param="previous_response_id", code="previous_response_not_found")

    def whole_body(self, request: ModelRequest) -> JsonObject:
        """Return the request's body as it would be if the client kept the history."""
        earlier = []
        stored = self._previous(request)
        while stored:
            earlier.append(stored)
            stored = self._previous(stored.request)
        if not earlier:
            return request.body
        join = _join_thread if request.api == "anthropic" else _join_responses
        return join(earlier[::-1], request.body)

    def _previous(self, request: ModelRequest) -> _StoredResponse | None:
        stored = self._responses.get(_previous_id(request) or "")
        return stored if stored and stored.request.api == request.api else None

    def _check_thread(self, request: ModelRequest, previous: str, stored: _StoredResponse | None) -> None:
        if stored is None:
            message = f"No thread was found for previous_message_id '{previous}'."
            raise RefusedRequestError(message, status=404, details={"error_code": "thread_not_found"})
        if self._continuations_left[previous] < 1:
            message = f"The thread has already been continued from '{previous}'."
            raise RefusedRequestError(message, details={"error_code": "thread_already_continued"})
        if request.body.get("model") != stored.request.model:
            message = "These fields differ from the values stored with the thread: model."
            raise RefusedRequestError(message, details={"error_code": "thread_fingerprint_mismatch"})


def _is_stored(request: ModelRequest) -> bool:
    if request.api == "openai-responses":
        return request.body.get("store") is not False
    return request.api == "anthropic" and bool(request.body.get("thread"))


def _previous_id(request: ModelRequest) -> str | None:
    previous: str | None = None
    if request.api == "openai-responses":
        previous = request.body.get("previous_response_id") or None
    elif request.api == "anthropic" and dig(request.body, "thread", "type") == "continue":
        previous = request.body["thread"]["previous_message_id"]
    return previous


def _join_thread(earlier: Sequence[_StoredResponse], body: JsonObject) -> JsonObject:
    """A thread keeps its system prompt and tools too."""
    messages = []
    for stored in earlier:
        messages += stored.request.body["messages"]
        if content := stored.body["content"]:
            messages.append({"role": "assistant", "content": content})
    first = earlier[0].request.body
    kept = {name: first[name] for name in ("system", "tools") if name in first}
    return kept | body | {"messages": messages + body["messages"]}


def _join_responses(earlier: Sequence[_StoredResponse], body: JsonObject) -> JsonObject:
    """Instructions and tools are not carried over."""
    items = []
    for stored in earlier:
        items += input_items(stored.request.body) + stored.body["output"]
    return body | {"input": items + input_items(body)}
