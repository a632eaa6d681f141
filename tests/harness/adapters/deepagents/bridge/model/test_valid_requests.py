"""Whatever the model or a tool has said, the next request is one that the API accepts."""

from mock_sandbox import call_tool, reply, say, think


def broken() -> str:
    """Fail without a word."""
    raise ValueError


async def test_blank_replies_and_errors_are_not_sent_back(rig):
    session = await rig.session(tools=[broken])
    for steps in (
        [reply()],
        [say("")],
        [say("\n")],
        [think("Hm.")],
        [reply(say(""), call_tool("broken")), say("It broke.")],
    ):
        rig.model.add(*steps)
        await session.generate("Go.")
    rig.model.add(say("Fine."))
    assert (await session.generate("Go.")).text == "Fine."
    assert rig.model.errors == []
