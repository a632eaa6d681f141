"""Each real agent is recorded in Docker, and replayed in bubblewrap when the model that was recorded has gone."""

import os
import secrets
from itertools import groupby

import pytest

from harness import HarnessAgent
from harness.adapters import DeepAgents
from harness.adapters.acp.profile import Profile, Scripted
from mock_sandbox import (
    CassetteMismatchError,
    LocalSandbox,
    RecordedModel,
    ScriptedModel,
    call_tool,
    edit_file,
    read_file,
    say,
    shell,
)
from tests.support.engines import need_engine
from tests.support.marks import soak

pytestmark = [pytest.mark.agents, pytest.mark.timeout(1800)]
REPLAYS = int(os.environ.get("HARNESS_TEST_REPLAYS", "1"))
KEY_VARIABLES = {"claude": "ANTHROPIC_API_KEY", "codex": "OPENAI_API_KEY", "gemini": "GEMINI_API_KEY"}
# Gemini CLI has another search tool where it finds no ripgrep, which only the Docker image is sure to have.
IGNORED_FIELDS = {"gemini": ["tools.grep_search"]}
# A shell's output is left out, as it has the time.
COMPARED = ("tool_name", "input", "error", "kind", "finish_reason", "usage", "total_usage", "used")


def lookup(order: int) -> str:
    """Say where an order is."""
    return f"Order {order} is in Tromsø."


def agent_for(name, model, engine, **settings):
    profile = None if name == "deepagents" else Profile.load(name)
    scripted = profile.scripted if profile else Scripted()
    url = f"https://{scripted.hosts[0]}"
    network = {"network": "routes-only", "routes": dict.fromkeys(scripted.hosts, model.url)}
    if engine == "process":
        url, network, settings["forward_credentials"] = model.url, {}, True
    return HarnessAgent(
        harness=profile.aimed_at(url).adapter() if profile else DeepAgents(auth=scripted.env_for(url)),
        sandbox=LocalSandbox(engine=need_engine(engine), **network),
        tools=[lookup],
        **settings,
    )


def described(parts):
    """What each part is and says. The deltas of one text are joined, since a path of another length moves the cuts."""
    # An agent asks for the session's title in the background, and tells it whenever it has come.
    parts = [part for part in parts if getattr(part, "kind", None) != "session_info_update"]
    # A call of a host tool comes by another way than these do, and may overtake one. They keep their own order.
    parts.sort(key=lambda part: part.type != "context-usage")
    # Claude Code lists its commands on a timer, before or after it answers our first settings.
    parts.sort(key=lambda part: getattr(part, "kind", None) != "available_commands_update")
    lines = []
    for (kind, _), run in groupby(parts, key=lambda part: (part.type, getattr(part, "id", None))):
        if kind.endswith("-delta"):
            lines.append(f"{kind} " + "".join(part.delta if kind == "tool-input-delta" else part.text for part in run))
        else:
            lines += [f"{kind} {[getattr(part, name) for name in COMPARED if hasattr(part, name)]}" for part in run]
    return lines


async def outcome_of(session):
    """The result of the turn, the files that it left and its parts, with a placeholder for the work directory."""
    stream = session.stream("Write a note, change it, and find order 7.")
    sequence = [line.replace(session.work_dir, "WORK") for line in described([part async for part in stream])]
    result = await stream.result()
    parts = [(call.tool_name, call.input) for call in result.tool_calls]
    outputs = [each.output for each in result.tool_results if each.tool_name == "lookup"]
    files = await session.sandbox.run(f"cd {session.work_dir} && grep -r . | sort")
    seen = repr([parts, outputs, len(result.tool_results), result.tool_errors, result.text, result.usage])
    return seen.replace(session.work_dir, "WORK"), files.stdout.replace(session.work_dir, "WORK"), sequence


@pytest.mark.parametrize("name", ["deepagents", "claude", soak("codex"), soak("gemini")])
async def test_a_recorded_task_replays_on_another_engine(name, tmp_path, monkeypatch):
    cassette, key = tmp_path / "task.json", secrets.token_hex(16)
    monkeypatch.setenv(KEY_VARIABLES.get(name, "ANTHROPIC_API_KEY"), key)
    async with (
        ScriptedModel() as upstream,
        RecordedModel(cassette, record_from=upstream.url) as model,
        agent_for(name, model, "docker").create_session() as session,
    ):
        upstream.work_dir = session.work_dir
        upstream.add(
            shell(f"echo one > {session.work_dir}/note.txt; date; ls -l; pwd | tee where.txt"),
            read_file("note.txt"),
            edit_file("note.txt", "one", "two"),
            call_tool("lookup", order=7),
            say("It is in ", session.work_dir[:14], session.work_dir[14:], "/note.txt."),
        )
        recorded = await outcome_of(session)
    assert recorded[1] == "note.txt:two\nwhere.txt:WORK\n"
    assert "It is in WORK/note.txt." in recorded[0] and "Order 7 is in Troms" in recorded[0]
    assert "text-delta It is in WORK/note.txt." in recorded[2] and recorded[2][-1].startswith("finish ['stop'")
    assert {request.api_key for request in upstream.requests} == {key}
    assert key not in cassette.read_text()

    # The process engine has other folders too. Here they lie in a git repository, of which the other agents would tell.
    engines = ["bubblewrap", "process"] if name == "deepagents" else ["bubblewrap"]
    for engine in engines * REPLAYS:
        async with (
            RecordedModel(cassette, ignore_fields=IGNORED_FIELDS.get(name, ())) as model,
            agent_for(name, model, engine).create_session() as session,
        ):
            assert await outcome_of(session) == recorded


async def test_deep_agents_replays_a_long_output_and_a_summary_which_name_the_sessions_own_files(tmp_path):
    async def run(model):
        adapter = DeepAgents(auth=Scripted().env_for(model.url), context_window=16_000, max_tokens=2000)
        agent = HarnessAgent(harness=adapter, sandbox=LocalSandbox(engine="process"), forward_credentials=True)
        async with agent.create_session() as session:
            return [(await session.generate(f"Fact {number}. " * 1500)).text for number in range(4)]

    cassette = tmp_path / "long.json"
    steps = [shell("seq 300000"), shell("seq 19000")]
    async with ScriptedModel(steps) as upstream, RecordedModel(cassette, record_from=upstream.url) as model:
        upstream.otherwise = say("Noted.")
        await run(model)
    assert "/conversation_history/session_" in cassette.read_text()
    async with RecordedModel(cassette) as model:
        assert await run(model) == ["Noted."] * 4


async def test_codex_passes_a_mismatch_off_as_an_answer_but_the_block_raises(tmp_path):
    async def run(model, instructions):
        async with agent_for("codex", model, "docker", instructions=instructions).create_session() as session:
            await session.generate("Hello.")

    cassette = tmp_path / "hello.json"
    async with ScriptedModel([say("Hi.")]) as upstream, RecordedModel(cassette, record_from=upstream.url) as model:
        await run(model, "Use tabs.")
    with pytest.raises(CassetteMismatchError, match=r"\n- Use tabs\.\n\+ Use spaces\.$"):
        async with RecordedModel(cassette) as model:
            await run(model, "Use spaces.")
