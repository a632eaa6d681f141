import asyncio
import os
from pathlib import Path

import pytest

from harness import TurnAbortedError
from mock_sandbox import call_tool, edit_file, read_file, reply, say, shell, write_file


def outcomes(result):
    parts = (part for step in result.steps for part in step.content)
    return [(part.tool_name, part.type) for part in parts if part.type in ("tool-result", "tool-error")]


async def test_every_tool_of_the_runtime_is_declared_and_works(rig):
    session = await rig.session(
        write_file("a.txt", "one\n"),
        edit_file("a.txt", "one", "two"),
        read_file("a.txt"),
        call_tool("ls"),
        call_tool("glob", pattern="*.txt"),
        call_tool("grep", pattern="two"),
        shell("cat a.txt"),
        call_tool("write_todos", todos=[{"content": "Tidy", "status": "pending"}]),
        call_tool("task", description="Think.", subagent_type="general-purpose"),
        say("Thought."),
        call_tool("delete", file_path="a.txt"),
        say("Done."),
    )
    result = await session.generate("Go.")
    declared = rig.agent().harness.builtin_tools
    assert {tool.name for tool in rig.model.requests[0].tools} == {tool.native_name for tool in declared.values()}
    assert sorted(outcomes(result)) == [(name, "tool-result") for name in sorted(declared)]
    assert not any(call.invalid for call in result.tool_calls)
    outputs = {part.tool_name: part.output for part in result.tool_results}
    assert all("two" in outputs[name] for name in ("read", "grep", "bash"))
    assert all("a.txt" in outputs[name] for name in ("ls", "glob"))
    assert outputs["task"] == "Thought."
    assert os.listdir(session.work_dir) == []


async def test_a_file_written_at_the_path_that_pwd_printed_is_the_file_that_cat_reads(rig):
    def write_there(request):
        return write_file(f"{request.tool_results[-1].text.splitlines()[0]}/note.txt", "one file")

    session = await rig.session(shell("pwd"), write_there, shell("cat note.txt"), say("Done."))
    result = await session.generate("Go.")
    assert result.tool_results[-1].output.startswith("one file")


async def test_each_failed_call_has_exactly_one_error_and_the_turn_goes_on(rig):
    session = await rig.session(
        read_file("missing.txt"),
        call_tool("read_file", offset="many"),
        shell("echo \0"),
        reply(write_file("a.txt", "1"), write_file("a.txt", "2")),
        say("Done."),
    )
    result = await session.generate("Go.")
    assert outcomes(result) == [
        ("read", "tool-error"),
        ("read", "tool-error"),
        ("bash", "tool-error"),
        ("write", "tool-result"),
        ("write", "tool-error"),
    ]
    assert [message.is_error for message in rig.model.requests[-1].messages if message.role == "tool"] == [
        part_type == "tool-error" for _, part_type in outcomes(result)
    ]


async def test_commands_keep_the_sandbox_environment_but_not_the_secrets(rig, standby):
    command = f"env SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt {standby.bridge_command}"
    session = await rig.session(shell("env"), say("Done."), bridge_command=command)
    await session.generate("Go.")
    text = rig.model.requests[-1].tool_results[-1].text
    names = {line.partition("=")[0] for line in text.splitlines()}
    assert {"PATH", "HOME", "SSL_CERT_FILE"} <= names
    assert not [name for name in names if name.startswith(("BRIDGE_", "ANTHROPIC_"))]
    assert "dummy-model-key" not in text


async def test_abort_kills_a_running_command_with_its_children(rig):
    session = await rig.session(shell("sleep 600 & echo $! > pid; wait"), say("Still here."))
    turn = asyncio.create_task(session.generate("Go."))
    pid = await rig.pid_in(session, "pid")
    session.abort()
    with pytest.raises(TurnAbortedError):
        await turn
    await rig.gone(pid)
    assert (await session.generate("Hello?")).text == "Still here."
    assert [message.is_error for message in rig.model.requests[-1].messages if message.role == "tool"] == [True]


async def test_a_command_past_its_timeout_is_killed_and_keeps_its_output(rig):
    session = await rig.session(shell("echo $$ > pid; echo begun; exec sleep 600", timeout=1), say("Done."))
    output = (await session.generate("Go.")).tool_results[0].output
    assert output.startswith("begun")
    assert "killed after 1 seconds" in output
    await rig.gone(await rig.pid_in(session, "pid"))


async def test_a_background_job_holds_up_no_turn_and_ends_with_the_session(rig):
    session = await rig.session(shell("sleep 600 & echo $! > pid"), say("Done."))
    await session.generate("Go.")
    pid = await rig.pid_in(session, "pid")
    os.kill(pid, 0)
    await session.destroy()
    await rig.gone(pid)


async def test_of_a_long_output_the_model_sees_both_ends_and_where_the_rest_is(rig):
    session = await rig.session(shell("seq 500000; printf '\\377' >&2"), say("Done."))
    await session.generate("Go.")
    text = rig.model.requests[-1].tool_results[-1].text
    [kept] = (rig.state_dir(session) / "artifacts").glob("*/*")
    assert kept.read_text().split() == [str(number) for number in range(1, 500_001)]
    assert text.startswith("1\n2\n")
    assert f"[{kept.stat().st_size - 30_000} bytes are left out here. The output is saved in {kept}]" in text
    assert "499999\n500000\n\n[stderr] \ufffd" in text
    assert not list(Path(session.work_dir).iterdir())


async def test_a_flood_of_output_keeps_its_end_in_bounded_room(rig):
    session = await rig.session(shell("head -c 20000000 /dev/zero | tr '\\0' x; echo the end"), say("Done."))
    await session.generate("Go.")
    assert "xthe end" in rig.model.requests[-1].tool_results[-1].text
    [kept] = (rig.state_dir(session) / "artifacts").glob("*/*")
    assert kept.read_bytes().replace(b"x", b"") == b"\n[3222792 bytes were not kept]\nthe end\n"


async def test_after_an_abort_each_call_of_the_step_has_one_result_in_the_history(rig):
    session = await rig.session(reply(shell("echo quick"), shell("sleep 600")), say("1"), say("2"))
    turn = asyncio.create_task(session.generate("Go."))
    await rig.logged(session, "tool-result")
    session.abort()
    with pytest.raises(TurnAbortedError):
        await turn
    for prompt in ("One.", "Two."):
        await session.generate(prompt)
        answered = [message.call_id for message in rig.model.requests[-1].messages if message.role == "tool"]
        assert sorted(answered) == sorted(call.id for call in rig.model.requests[0].calls)


async def test_an_image_that_is_read_reaches_the_model_as_an_image(rig):
    session = await rig.session(read_file("dot.png"), say("A dot."))
    await rig.box.write_bytes(f"{session.work_dir}/dot.png", b"\x89PNG\r\n\x1a\n")
    assert outcomes(await session.generate("Look.")) == [("read", "tool-result")]
    [result] = rig.model.requests[-1].body["messages"][-1]["content"]
    assert [block["type"] for block in result["content"]] == ["image"]
