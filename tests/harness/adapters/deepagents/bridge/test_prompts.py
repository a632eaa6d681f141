import base64
import json
from types import SimpleNamespace

import pytest

from harness.adapters.deepagents.bridge.prompts import prompt_content
from harness.errors import CapabilityUnsupportedError, TurnError
from mock_sandbox import fail, hold, say

PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n").decode()
IMAGE = {"type": "image", "image": PNG, "mediaType": "image/png"}


def user(*parts):
    content = [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]
    return [{"role": "user", "content": content}]


def file(name, media_type, data):
    return {"type": "file", "data": data, "mediaType": media_type, "filename": name}


def has_image(request):
    return PNG in json.dumps(request.body)


def first_prompt(request):
    content = next(message for message in request.body["messages"] if message["role"] == "user")["content"]
    return [{key: value for key, value in block.items() if key != "cache_control"} for block in content]


@pytest.mark.slow
async def test_attachments_arrive_in_order_and_stay_across_a_resume(rig, api):
    # As text, this would be more than the context holds, and be summarised.
    pdf = base64.b64encode(b"%PDF-1.4" + bytes(200_000)).decode()
    settings = api | {"context_window": 40_000}
    rig.model.otherwise = say("Seen.")
    session = await rig.session(**settings)
    notes = file("a.py", "application/octet-stream", b"\xef\xbb\xbfx = 1")
    await session.generate(user("One.", IMAGE, " ", "Two.", file("a.pdf", "application/pdf", pdf), notes))
    state = await session.stop()
    assert PNG not in str(state.to_wire())
    await (await rig.open(rig.agent(**settings), session_id=session.id, resume_from=state)).generate(user(IMAGE))
    if api["model"].startswith("openai:"):
        image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}}
        document = {"type": "file", "file": {"file_data": f"data:application/pdf;base64,{pdf}", "filename": "a.pdf"}}
    else:
        image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}}
        source = {"type": "base64", "media_type": "application/pdf", "data": pdf}
        document = {"type": "document", "source": source, "title": "a.pdf"}
    [expected] = user("One.", image, "Two.", document, '<file name="a.py">\nx = 1\n</file>')
    assert [first_prompt(request) == expected["content"] for request in rig.model.requests] == [True, True]
    assert [block["type"] for block in rig.model.requests[-1].body["messages"][-1]["content"]] == [image["type"]]


@pytest.mark.slow
async def test_what_cannot_be_taken_is_refused_and_leaves_the_conversation_as_it_was(rig, api):
    session = await rig.session(fail(400, "Could not process image"), say("Fine."), **api)
    for name, media_type in {"a.zip": "application/zip", "a.heic": "image/heic", "a.wav": "audio/wav"}.items():
        with pytest.raises(CapabilityUnsupportedError, match=f"{media_type} attachment '{name}'"):
            await session.generate(user("Look.", file(name, media_type, b"\0\xff")))
    with pytest.raises(TurnError, match="Could not process image"):
        await session.generate(user("Look.", IMAGE))
    await session.generate("Hello.")
    _, last = rig.model.requests
    assert [message.text for message in last.messages[1:]] == ["Hello."]


@pytest.mark.parametrize(("media_type", "field"), [("image/png", "image_inputs"), ("application/pdf", "pdf_inputs")])
def test_what_the_models_profile_rules_out_is_refused_where_deep_agents_would_send_a_note(media_type, field):
    start = {"prompt": "", "attachments": [{"mediaType": media_type, "data": PNG, "position": 0}]}
    with pytest.raises(CapabilityUnsupportedError, match=f"small cannot take the {media_type} attachment$"):
        prompt_content(start, SimpleNamespace(asked_name="small", profile={field: False}))


@pytest.mark.slow
async def test_an_earlier_image_that_the_api_refuses_is_taken_out_for_good(rig, api):
    rig.model.otherwise = lambda request: fail(400, "Could not process image") if has_image(request) else say("Fine.")
    session = await rig.session(hold("Early."), **api)
    async for part in session.stream(user("Look.", IMAGE)):
        if part.type == "text-delta":
            session.abort()
    await session.generate("Hello.")
    await session.generate("More.")
    assert [has_image(request) for request in rig.model.requests] == [True, True, False, False]
    assert "Look." in rig.model.requests[-1].text
