"""Thinking blocks, against a model that checks them by the rules of Anthropic's page on preserved thinking."""

import json

import pytest

from harness import Skill, Tool
from mock_sandbox import fail, replay

REFUSAL = (
    "messages.1.content.0: Invalid `signature` in `thinking` block. The block is bound to a different conversation."
)


class SigningModel:
    """A block holds if its prefix is unchanged, and it is the first one or follows the one that it followed."""

    def __init__(self):
        self.signed = {}
        self.accepted = []
        self.refusals = 0

    def __call__(self, request):
        prefix, tokens = [request.body["system"], request.body["tools"]], []
        for message in request.body["messages"]:
            content = message["content"]
            for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
                if not (token := block.get("signature") or block.get("data")):
                    prefix.append([message["role"], block])
                    continue
                signed_prefix, previous = self.signed.get(token, (None, None))
                if signed_prefix != json.dumps(prefix) or (tokens and tokens[-1:] != previous):
                    self.refusals += 1
                    return fail(400, REFUSAL)
                tokens.append(token)
        self.accepted.append(tokens)
        number = len(self.accepted)
        self.signed[f"t{number}"] = json.dumps(prefix), tokens[-1:]
        self.signed[f"r{number}"] = json.dumps(prefix), [f"t{number}"]
        blocks = [
            {"type": "thinking", "thinking": "Hm.", "signature": f"t{number}"},
            {"type": "redacted_thinking", "data": f"r{number}"},
            {"type": "text", "text": "Done."},
        ]
        events = [{"type": "content_block_start", "index": n, "content_block": each} for n, each in enumerate(blocks)]
        events.append({"type": "message_delta", "delta": {"stop_reason": "end_turn"}})
        return replay([{"event": event["type"], "data": event} for event in events])


@pytest.fixture
def signer(rig):
    rig.model.otherwise = SigningModel()
    return rig.model.otherwise


async def test_blocks_go_back_until_what_they_are_bound_to_changes(rig, signer):
    tools = [Tool(name="ask", input_schema={"type": "object"})]
    skills = [Skill(name="tidy", description="Tidies.", content="Tidy up.")]
    turns = [
        ({}, []),
        ({}, ["t1", "r1"]),
        ({"instructions": "Be brief."}, []),
        ({"instructions": "Be brief."}, ["t3", "r3"]),
        ({}, []),
        ({"model": "claude-haiku-4-5"}, ["t5", "r5"]),
        ({"tools": tools}, []),
        ({"tools": tools, "skills": skills}, []),
        ({"tools": tools, "skills": skills}, ["t8", "r8"]),
    ]

    def prepare_call(call):
        for name, value in turns[len(signer.accepted)][0].items():
            setattr(call, name, value)
        return call

    session = await rig.session(prepare_call=prepare_call)
    for _ in turns:
        await session.generate("Go.")
    assert (signer.accepted, signer.refusals) == ([sent for _, sent in turns], 0)


async def test_blocks_that_the_api_refuses_are_left_out_for_good(rig, signer):
    session = await rig.session()
    await session.generate("Go.")
    signer.signed.clear()
    assert (await session.generate("Go.")).text == "Done."
    resumed = await rig.open(rig.agent(), session_id=session.id, resume_from=await session.stop())
    await resumed.generate("Go.")
    assert (signer.accepted, signer.refusals) == ([[], [], ["t2", "r2"]], 1)
