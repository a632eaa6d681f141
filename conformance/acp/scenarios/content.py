"""What goes into a prompt, and what the model makes of it."""

from base64 import b64encode

from conformance.acp.findings import kept
from conformance.acp.live.context import ScenarioContext
from conformance.acp.live.scheduler import Scenario, scenario
from conformance.acp.live.turn import ScenarioSession
from conformance.core.json_text import quote
from harness._util.codec import dumps_text
from harness._util.json_values import JsonObject
from mock_sandbox import fail, reply, say

_SECRET = "periwinkle-4417"
_PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"
_WAVE_HEADER = "52494646 c4000000 57415645 666d7420 10000000 01000100 401f0000 401f0000 01000800 64617461 a0000000"
_SILENCE = b64encode(bytes.fromhex(_WAVE_HEADER) + b"\x80" * 160).decode()


@scenario("model", "turn.context", "turn.late-text", "turn.late-update")
async def second_turn(scene: ScenarioContext) -> None:
    session = await scene.new_session()
    first = await scene.turn(session, say("I will remember ", "the heron."), text="Remember the number 7391.")
    second = await scene.turn(session, say("It was ", "seven three nine one."), text="What was it?")
    scene.judge_text(second, "It was seven three nine one.")
    for earlier in ("the number 7391", "the heron"):
        detail = f"In the second turn, the model was not shown {quote(earlier)} from the first."
        scene.judge("turn.context", second.model_remembers(earlier), detail, first.prompt, second.prompt)


@scenario("turn", "prompt.delivered", "turn.text", "transport.utf8")
async def large_payloads(scene: ScenarioContext) -> None:
    """Both are larger than a pipe's buffer, with characters of several bytes wherever one may end."""
    question = " ".join(f"größe{number}世界" for number in range(7000))
    chunks = [*(f"{number}é🌍 " for number in range(300)), " ".join(f"日本語{number}" for number in range(6000))]
    session = await scene.new_session()
    with scene.blaming("prompt.delivered"):
        turn = await scene.turn(session, say(*chunks), text=question)
    if not turn.script.requests and turn.prompt.stop_reason in ("max_tokens", "refusal"):
        return
    if scene.survey.request:
        detail = f"The model did not get all {len(question):,} characters of the prompt."
        scene.judge("prompt.delivered", turn.model_saw(question), detail, turn.prompt)
    if turn.script.requests:
        scene.judge_text(turn, "".join(chunks))


@scenario("model", "prompt.delivered")
async def several_blocks(scene: ScenarioContext) -> None:
    blocks = [{"type": "text", "text": text} for text in ("First, the curlew.", "Then, the plover.")]
    with scene.blaming("prompt.delivered"):
        turn = await scene.finish(scene.start(await scene.new_session(), extra=blocks))
    is_whole = all(turn.model_saw(block["text"]) for block in blocks)
    scene.judge("prompt.delivered", is_whole, "The model did not get all three text blocks of the prompt.", turn.prompt)


def _kind(name: str, capability: str | None, block: JsonObject, *signs: str) -> Scenario:
    """An agent may convert or describe a block, so any of the `signs` in the model's request will do."""
    id = f"prompt.{name}"

    async def play(scene: ScenarioContext) -> None:
        if capability:
            scene.require(f"promptCapabilities.{capability}")
        session = await scene.new_session()
        await scene.box.write_text(f"{session.cwd}/ledger.txt", _SECRET)
        with scene.blaming(id):
            turn = await scene.finish(scene.start(session, extra=[_placed(block, session)]))
        if not turn.script.requests:
            return scene.add(kept(id))
        sent, usual = (dumps_text(request.body).lower() for request in (turn.script.requests[0], scene.offer))
        has_arrived = any(sent.count(sign.lower()) > usual.count(sign.lower()) for sign in signs)
        scene.judge(id, has_arrived, f"The model was told nothing of the {block['type']} block.", turn.prompt)

    return Scenario(f"content/{name}", play, "turn", [id])


def _placed(block: JsonObject, session: ScenarioSession) -> JsonObject:
    uri = f"file://{session.cwd}/ledger.txt"
    if block["type"] == "resource":
        return block | {"resource": {"uri": uri, "mimeType": "text/plain", "text": _SECRET}}
    return block | {"uri": uri} if block["type"] == "resource_link" else block


KINDS = (
    _kind("resource-link", None, {"type": "resource_link", "name": "ledger.txt"}, "ledger.txt", _SECRET),
    _kind("embedded-resource", "embeddedContext", {"type": "resource"}, _SECRET),
    _kind("image", "image", {"type": "image", "mimeType": "image/png", "data": _PIXEL}, _PIXEL, "image"),
    _kind("audio", "audio", {"type": "audio", "mimeType": "audio/wav", "data": _SILENCE}, _SILENCE, "audio"),
)


@scenario("model", "turn.stop-reason")
async def cut_short(scene: ScenarioContext) -> None:
    cut = reply(say("This answer is cut"), stop="max_tokens")
    turn = await scene.turn(await scene.new_session(), cut, say(" and goes on."), may_fail=True)
    # An agent may instead ask the model to go on, or report an error.
    if len(turn.script.requests) == 1 and turn.prompt.stop_reason:
        detail = f"The model ran out of tokens, but the stop reason is {quote(turn.prompt.stop_reason)}."
        scene.judge("turn.stop-reason", turn.prompt.stop_reason == "max_tokens", detail, turn.prompt.response)


@scenario("model", "turn.model-error")
async def model_error(scene: ScenarioContext) -> None:
    session = await scene.new_session()
    with scene.blaming("turn.model-error"):
        turn = await scene.turn(session, fail(400, "The model is out of order."), may_fail=True)
        is_told = turn.prompt.stop_reason != "end_turn" or turn.text.strip()
        detail = "The model answered with HTTP 400, but the turn ended as a success, without a word."
        scene.judge("turn.model-error", is_told, detail, turn.prompt.response)
        await scene.turn(session, say("Working again."))
