"""Agents and models that repeat a secret or write escape sequences, and every place where those could then show."""

import asyncio
import logging
import secrets
import subprocess
import traceback

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from harness import HarnessAgent, OpenTelemetry
from harness.adapters import DeepAgents
from harness.errors import HarnessError
from mock_sandbox import LocalSandbox, ScriptedModel, fail, say, state
from tests.support.acp import script, scripted_acp
from tests.support.engines import eventually

ESCAPES = "\x1b]0;title\x07\x1b[2J\x9b1m"


class Witness:
    """Collects all that a program would show, log, trace or store."""

    def __init__(self, caplog, capfd):
        caplog.set_level(logging.DEBUG)
        self.key, self.header, self.variable, self.token = self.secrets = [secrets.token_hex(16) for _ in range(4)]
        self.shown = []
        self._caplog, self._capfd, self._spans = caplog, capfd, InMemorySpanExporter()

    def agent(self, harness, **settings):
        tracing = TracerProvider(shutdown_on_exit=False)
        tracing.add_span_processor(SimpleSpanProcessor(self._spans))
        provider = LocalSandbox(engine="process", env={"DEPLOY_TOKEN": self.variable})
        agent = HarnessAgent(
            harness=harness,
            sandbox=provider,
            forward_credentials=True,
            debug={"enabled": True, "level": "trace"},
            on_log=self.see,
            telemetry=OpenTelemetry(tracing),
            **settings,
        )
        self.see(harness, harness.settings, provider, agent)
        return agent

    def see(self, *objects):
        self.shown += [repr(one) for one in objects]

    async def fails(self, session, prompt, cause):
        stream = session.stream(prompt)
        self.see(stream, *[part async for part in stream])
        with pytest.raises(HarnessError, match=cause) as raised:
            await stream.result()
        self.see(raised.value, vars(raised.value))
        self.shown += traceback.format_exception(raised.value)

    async def check(self, session):
        # The bridge's stderr travels apart from its events, and may come after them.
        await eventually(lambda: "[harness:" in self._caplog.text)
        saved = await session.detach()
        self.see(session, session.sandbox, saved)
        files = ["grep", "-rlsF", "--devices=skip", *(f"--regexp={secret}" for secret in self.secrets)]
        own = [state.SandboxRecord.path_of(session.id), state.SandboxRecord.find(session.id).directory]
        try:
            found = await asyncio.to_thread(
                subprocess.run, [*files, *own, state.folder("supervisors")], capture_output=True, text=True
            )
        finally:
            await session.sandbox.destroy()
        assert found.stdout == ""
        assert not [secret for secret in (self.key, self.header, self.variable) if secret in saved.model_dump_json()]
        spans = [span.to_json() for span in self._spans.get_finished_spans()]
        # The scripted model's server logs what it is sent, and is no part of the program.
        logs = [record.getMessage() for record in self._caplog.records if not record.name.startswith("aiohttp")]
        printed = "".join(self._capfd.readouterr())
        assert spans and any("[harness:" in text for text in logs)
        for text in (*self.shown, *spans, *logs, printed):
            assert not [secret for secret in self.secrets if secret in text], text
            assert not set(text) & set("\x1b\x07\x9b"), text


@pytest.fixture
def witness(caplog, capfd):
    return Witness(caplog, capfd)


async def test_an_acp_agent_that_repeats_its_secrets_and_writes_escapes(witness):
    said = f"{ESCAPES} refused {witness.key} and {witness.variable}"
    server = {"type": "stdio", "command": "true", "args": [], "env": [{"name": "PASS", "value": witness.header}]}
    behaviour = {"banner": f"{said}\n", "errors": {"session/prompt": {"code": 401, "message": said, "data": [said]}}}
    settings = {"mcp_servers": {"other": server}, "mint_bridge_token": lambda _: witness.token}
    harness = scripted_acp(behaviour, env={"MY_API_KEY": witness.key}, **settings)
    session = await witness.agent(harness).create_session()
    await witness.fails(session, "Hello.", "refused")
    await witness.check(session)


async def test_an_acp_agent_whose_last_words_are_secrets_and_escapes(witness):
    session = await witness.agent(scripted_acp(env={"MY_API_KEY": witness.key})).create_session()
    await witness.fails(session, script(("stderr", f"{ESCAPES} $MY_API_KEY $DEPLOY_TOKEN"), ("exit", 1)), "code 1")
    await witness.check(session)


async def test_a_model_that_repeats_the_key_and_writes_escapes(witness, standby):
    async with ScriptedModel([say("Hi."), fail(401, body=f"{ESCAPES} bad key {witness.key}")]) as model:
        harness = DeepAgents(
            auth={"ANTHROPIC_API_KEY": witness.key, "ANTHROPIC_BASE_URL": model.url},
            bridge_command=standby.bridge_command,
            mint_bridge_token=lambda _: witness.token,
        )
        session = await witness.agent(harness, headers={"x-team-token": witness.header}).create_session()
        witness.see(await session.generate("Hello."))
        await witness.fails(session, "Again.", "401")
        assert (model.requests[0].api_key, model.requests[0].headers["x-team-token"]) == (witness.key, witness.header)
        await witness.check(session)


async def test_secrets_that_only_the_host_knows_to_be_secret(witness):
    said = f"refused {witness.key} and {witness.header}"
    server = {"type": "stdio", "command": "true", "args": ["--token", witness.header], "env": []}
    behaviour = {"banner": f"{said}\n", "errors": {"session/new": {"code": 401, "message": said, "data": {said: 1}}}}
    credentials = {"credential_env": ["ODD"], "auth": {"ODD": witness.key}, "credential_brokering": lambda **_: []}
    harness = scripted_acp(behaviour, **credentials, mcp_servers={"other": server})
    async with witness.agent(harness).create_session() as session:
        await witness.fails(session, "Hello.", "refused <hidden> and <hidden>")
    assert [text for text in witness.shown if witness.key in text or witness.header in text] == []
