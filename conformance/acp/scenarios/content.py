"""What goes into a prompt, and what the model makes of it."""

import re
from base64 import b64encode

from conformance.acp.live.context import ScenarioContext
from conformance.acp.live.scenario import Scenario, scenario
from conformance.acp.live.stopping import not_provoked
from conformance.acp.live.turn import ScenarioSession
from conformance.acp.patches import messages
from conformance.acp.traffic import AGENT_TEXT
from conformance.core.json_text import quote
from harness._util.codec import dumps_text
from harness._util.json_values import JsonObject
from mock_sandbox import ModelRequest, reply, say

_ON_DISK = "periwinkle-4417"
_EMBEDDED = "samphire-9052"  # as in an editor's buffer that has not been saved
_WIDE_DIGITS = str.maketrans("0123456789", "零一二三四五六七八九")
_UNLINKED = "ledges.txt"
_MEDIA_PART = re.compile(r'"type":"(image|image_url|input_image|input_audio)"|"(inlineData|inline_data)":')
_PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"
_WAVE_HEADER = "52494646 c4000000 57415645 666d7420 10000000 01000100 401f0000 401f0000 01000800 64617461 a0000000"
_SILENCE = b64encode(bytes.fromhex(_WAVE_HEADER) + b"\x80" * 160).decode()


@scenario("model", "turn.context", "turn.late-text", "turn.late-update", "prompt.message-id", "message.unique-id")
async def second_turn(context: ScenarioContext) -> None:
    """In a second turn the model is shown the first, and nothing of either comes after its response."""
    session = await context.new_session()
    first = await context.turn(session, say("I will remember ", "the heron."), text="Remember the number 7391.")
    second = await context.turn(session, say("It was ", "seven three nine one."), text="What was it?")
    context.judge_text(second, "It was seven three nine one.")
    if context.version == 2 and "It was seven" in second.text:
        said = messages(second.prompt.updates, AGENT_TEXT)
        if not any("It was seven" in message.text for message in said):
            detail = "The chunks of one sentence have different ids, so a client shows each as a message of its own."
            context.judge("message.unique-id", False, detail, *(message.entries[0] for message in said[-2:]))
    for earlier in ("the number 7391", "the heron"):
        detail = f"In the second turn, the model was not shown {quote(earlier)} from the first."
        context.judge("turn.context", second.model_remembers(earlier), detail, first.prompt, second.prompt)


@scenario("turn", "prompt.delivered", "turn.text", "transport.utf8")
async def large_payloads(context: ScenarioContext) -> None:
    """A long prompt and a long answer arrive whole.

    Both are larger than a pipe's buffer, with characters of several bytes wherever one may end.
    """
    # In 128 KiB of three-byte characters, at least one lies across the end of a read from the pipe.
    unbroken = "".join(f"世界{number:04}。" for number in range(6500)).translate(_WIDE_DIGITS)
    question = unbroken + " ".join(f"größe{number}" for number in range(4000))
    chunks = [*(f"{number}é🌍 " for number in range(300)), " ".join(f"日本語{number}" for number in range(6000))]
    session = await context.new_session()
    with context.failure_breaks("prompt.delivered"):
        turn = await context.turn(session, say(*chunks), text=question)
    if not turn.model_requests and turn.prompt.stop_reason in ("max_tokens", "refusal"):
        return
    if context.has_model:
        detail = f"The model did not get all {len(question):,} characters of the prompt."
        context.judge("prompt.delivered", turn.model_saw(question), detail, turn.prompt)
    if turn.model_requests:
        context.judge_text(turn, "".join(chunks))


@scenario("model", "prompt.delivered")
async def several_blocks(context: ScenarioContext) -> None:
    """Every text block of a prompt reaches the model."""
    blocks = [{"type": "text", "text": text} for text in ("First, the curlew.", "Then, the plover.")]
    with context.failure_breaks("prompt.delivered"):
        turn = await context.finish(context.start(await context.new_session(), extra=blocks))
    is_whole = all(turn.model_saw(block["text"]) for block in blocks)
    context.judge(
        "prompt.delivered", is_whole, "The model did not get all three text blocks of the prompt.", turn.prompt
    )


def _block_scenario(name: str, capability: str | None, block: JsonObject) -> Scenario:
    """Make the scenario in which a block of one type reaches the model."""
    id = f"prompt.{name}"

    async def run(context: ScenarioContext) -> None:
        if capability:
            context.require(f"promptCapabilities.{capability}")
        session = await context.new_session()
        await context.sandbox.write_text(f"{session.cwd}/ledger.txt", _ON_DISK)
        await context.sandbox.write_text(f"{session.cwd}/{_UNLINKED}", "")
        with context.failure_breaks(id):
            turn = await context.finish(context.start(session, extra=[_with_uri(block, session)]))
        if not context.has_model:  # so there is nothing that it could be dropped from
            is_accepted = turn.prompt.stop_reason != "refusal"
            context.judge(id, is_accepted, f"A prompt with a {block['type']} block was refused.", turn.end)
            return
        has_arrived = any(
            _has_arrived(block["type"], request, context.sample_request) for request in turn.model_requests
        )
        context.judge(id, has_arrived, f"The model was told nothing of the {block['type']} block.", turn.prompt)

    return Scenario(f"content/{name}", run, "turn", [id])


def _has_arrived(kind: str, request: ModelRequest, usual: ModelRequest) -> bool:
    """Whether a block shows in the model's request. Ends the scenario if media are only mentioned there."""
    sent = dumps_text(request.body)
    if kind == "resource":
        return _EMBEDDED in sent
    if kind == "resource_link":  # a listing of the folder names both files
        return _ON_DISK in sent or sent.count("ledger.txt") > sent.count(_UNLINKED)
    if _MEDIA_PART.search(sent) or _PIXEL in sent or _SILENCE in sent:  # it may have been converted
        return True
    if sent.lower().count(kind) <= dumps_text(usual.body).lower().count(kind):
        return False
    if kind == "audio" and request.api == "anthropic":  # which takes none, so a mention is all that can be done
        return True
    raise not_provoked(f"The model was told of the {kind}, but not given it.", f"Choose a model that takes {kind}.")


def _with_uri(block: JsonObject, session: ScenarioSession) -> JsonObject:
    uri = f"file://{session.cwd}/ledger.txt"
    if block["type"] == "resource":
        return block | {"resource": {"uri": uri, "mimeType": "text/plain", "text": _EMBEDDED}}
    return block | {"uri": uri} if block["type"] == "resource_link" else block


BLOCK_TYPES = (
    _block_scenario("resource-link", None, {"type": "resource_link", "name": "ledger.txt"}),
    _block_scenario("embedded-resource", "embeddedContext", {"type": "resource"}),
    _block_scenario("image", "image", {"type": "image", "mimeType": "image/png", "data": _PIXEL}),
    _block_scenario("audio", "audio", {"type": "audio", "mimeType": "audio/wav", "data": _SILENCE}),
)


@scenario("model", "turn.stop-reason")
async def cut_short(context: ScenarioContext) -> None:
    """A turn whose model runs out of tokens ends with `max_tokens`."""
    cut = reply(say("This answer is cut"), stop="max_tokens")
    turn = await context.turn(await context.new_session(), cut, say(" and goes on."), may_fail=True)
    # An agent may instead ask the model to go on, or report an error.
    if len(turn.model_requests) == 1 and turn.prompt.stop_reason and turn.error is None:
        detail = f"The model ran out of tokens, but the stop reason is {quote(turn.prompt.stop_reason)}."
        context.judge("turn.stop-reason", turn.prompt.stop_reason == "max_tokens", detail, turn.end)
