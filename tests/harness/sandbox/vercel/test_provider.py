"""`VercelSandbox`, on the official SDK, against our server."""

import asyncio
import json
import subprocess
import sys
from functools import partial

import pytest

from harness import (
    CapabilityUnsupportedError,
    HarnessAgent,
    ProjectSource,
    SandboxAuthenticationError,
    SandboxError,
    SettingsError,
    VercelSandbox,
)
from harness.sandbox.model_urls import admit_model_url
from harness.sandbox.network.policy import parse_policy, parse_transformations
from harness.sandbox.vercel.policy import to_vercel
from tests.support.acp import report, script, scripted_acp
from tests.support.contract import SandboxContract
from tests.support.engines import eventually, on_engines, unique
from tests.support.gateway import swap

pytestmark = pytest.mark.slow


def provider_for(api, **settings):
    return VercelSandbox(**{"base_url": api.url, "token": api.token, "team_id": "t", "project_id": "p", **settings})


@pytest.fixture
def provider(api):
    return provider_for(api, ports=[4000])


@pytest.fixture
def identity():
    return unique()


class TestVercelSandbox(SandboxContract):
    pass


async def test_a_model_on_this_machine_is_refused_unless_its_url_may_enter_as_it_is(provider):
    async with provider.create_session() as box:
        admit = partial(admit_model_url, box, "OPENAI_BASE_URL", session_id="a")
        with pytest.raises(CapabilityUnsupportedError, match=r"cannot reach the model at localhost.*LocalSandbox"):
            await admit("http://localhost:9/v1")
        assert await admit("http://localhost:9/v1", forward_credentials=True) == "http://localhost:9/v1"
        assert await admit("https://a.test/v1") == "https://a.test/v1"


@on_engines("docker")
async def test_an_agent_runs_on_it_stops_and_resumes(provider, tmp_path):
    (tmp_path / "a").write_text("old\n")
    project = ProjectSource(tmp_path)
    agent = HarnessAgent(harness=scripted_acp(), sandbox=provider, sandbox_config={"on_session": project.copy_to})
    session = await agent.create_session(env={"WORD": "new"})
    assert (await session.generate(script(("shell", "id -un; echo $WORD >>a")))).text == "ubuntu\n"
    async with agent.create_session(session_id=session.id, resume_from=await session.stop()) as again:
        assert "id -un" in (await report(again))["history"][0]
        assert (await project.patch_from(again.sandbox, again.work_dir)).text.endswith(" old\n+new\n")


async def key_seen(box, path="/v1/x"):
    done = await box.run(f"curl -sS -H 'x-api-key: fake' https://api.example.test{path}")
    return json.loads(done.stdout)["headers"]["x-api-key"] if done.exit_code == 0 else None


async def test_rules_and_policy_change_apart_from_each_other(provider):
    rule = swap("*.example.test", port=443, path={"startsWith": "/v1"}, wholeSegments=True)
    async with provider.create_session() as box:
        await box.add_request_transformations([rule])
        assert [await key_seen(box), await key_seen(box, "/v1"), await key_seen(box, "/v1x")] == ["real-key"] * 2 + [
            "fake"
        ]
        await box.set_network_policy({"mode": "custom", "allowedHosts": ["other.example.test"]})
        assert await key_seen(box) is None
        await box.set_network_policy({"mode": "custom", "allowedHosts": ["api.example.test"]})
        assert await key_seen(box) == "real-key"
        await box.set_request_transformations([])
        assert await key_seen(box) == "fake"


async def test_after_resuming_rules_that_cannot_be_read_back_are_not_dropped_silently(provider):
    box = await provider.create_session()
    await box.add_request_transformations([swap("api.example.test")])
    await box.detach()
    async with provider.resume_session(box.id) as again:
        with pytest.raises(CapabilityUnsupportedError, match=r"api\.example\.test"):
            await again.add_request_transformations([swap("other.example.test")])
        with pytest.raises(CapabilityUnsupportedError, match=r"api\.example\.test"):
            await again.set_network_policy({"mode": "allow-all"})
        await again.add_request_transformations([swap("api.example.test", {"x-api-key": "new"})])
        assert await key_seen(again) == "new"


def test_a_rule_never_widens_the_policy_and_keeps_its_place_in_the_order():
    rules = parse_transformations([swap("*", {"n": "1"}), swap("a.x.com", {"n": "2"}), swap("b.org", {"n": "3"})])
    allow = to_vercel(parse_policy({"mode": "custom", "allowedHosts": ["*.x.com"]}), rules).allow
    values = [(domain, [rule.transform[0].headers["n"] for rule in found]) for domain, found in allow.items()]
    assert values == [("a.x.com", ["1", "2"]), ("*.x.com", ["1"])]


async def test_racing_providers_build_a_template_once_and_a_failed_one_is_not_reused(api, identity):
    runs = []

    async def fill(box):
        runs.append(await box.read_text("made"))
        await box.write_text("made", (await box.run("curl -sSf https://api.example.test/")).stdout)
        if len(runs) == 1:
            raise ValueError("half way")

    async def start():
        opening = provider_for(api, network="deny-all").create_session(identity=identity, on_first_create=fill)
        async with opening as box:
            return "target" in await box.read_text("made"), await key_seen(box)

    with pytest.raises(ValueError, match="half way"):
        await start()
    assert await asyncio.gather(start(), start()) == [(True, None)] * 2
    assert runs == [None, None]


async def test_a_cancelled_start_leaves_no_sandbox(provider, client):
    name = unique()

    async def listed():
        return [one async for one in client.query_sandboxes() if one.name.endswith(name)]

    starting = asyncio.ensure_future(provider.create_session(session_id=name))
    await eventually(listed)
    starting.cancel()
    [outcome] = await asyncio.gather(starting, return_exceptions=True)
    if not isinstance(outcome, asyncio.CancelledError):  # it won the race
        await outcome.destroy()
    assert await listed() == []


async def test_a_sandbox_that_stops_under_a_command_gives_no_exit_code(provider, client):
    async with provider.create_session() as box:
        process = await box.spawn("sleep 300")
        await (await client.get_sandbox(name=f"ai-sdk-harness-session-{box.id}")).stop()
        with pytest.raises(SandboxError, match="sandbox_stopp"):
            await process.wait()


async def test_missing_and_wrong_credentials_are_named(api):
    for provider in (provider_for(api, token="hunter2"), VercelSandbox(base_url=api.url)):
        with pytest.raises(SandboxAuthenticationError, match="VERCEL_OIDC_TOKEN") as caught:
            await provider.create_session()
        assert "hunter2" not in str(caught.value)
    with pytest.raises(SettingsError, match="team_id"):
        VercelSandbox(token="hunter2")


def test_without_the_extra_the_error_says_how_to_install_it():
    code = "import sys; sys.modules['vercel'] = None; from harness import VercelSandbox"
    assert "harness-kit[vercel]" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr


async def test_only_the_holder_changes_or_ends_a_sandbox(provider):
    async with provider.create_session() as first:
        async with provider.resume_session(first.id) as idle:
            assert not idle.is_holder
            with pytest.raises(SandboxError, match="held by another"):
                await idle.set_network_policy("deny-all")
        second = await provider.resume_session(first.id)
        await second.hold()
        await first.stop()
        await second.write_text("a", "work")
        await second.detach()
        await first.destroy()
    async with provider.resume_session(first.id) as third:
        assert (third.is_holder, await third.read_text("a")) == (True, "work")
        assert third.incarnation == first.incarnation == await provider.incarnation_of(first.id)
    assert await provider.incarnation_of(first.id) is None


async def test_an_earlier_holder_that_lets_go_late_does_not_displace_the_next(provider, client):
    first = await provider.create_session()
    name = f"ai-sdk-harness-session-{first.id}"
    await first.detach()
    late_write = (await client.get_sandbox(name=name)).tags
    second = await provider.resume_session(first.id)
    await (await client.get_sandbox(name=name)).update(tags=late_write)
    await second.destroy()
    assert await provider.incarnation_of(first.id) is None


async def test_a_handle_that_gave_the_sandbox_back_cannot_end_it(provider):
    async with provider.create_session() as first:
        second = await provider.resume_session(first.id)
        await second.hold()
        await second.release()
        await second.destroy()
        assert (await first.run("echo alive")).stdout == "alive\n"


async def test_what_a_resume_is_given_applies_or_is_refused(api):
    box = await provider_for(api, env={"A": "old", "B": "old"}).create_session()
    await box.add_request_transformations([swap("api.example.test")])
    await box.detach()
    for name, value in {"env": {"A": "old"}, "image": "other", "region": "sfo1", "vcpus": 8, "lifetime": 60}.items():
        with pytest.raises(SettingsError, match=f"another {name}"):
            await provider_for(api, **{name: value}).resume_session(box.id)
    box = await provider_for(api, network="allow-all", region="iad1").resume_session(box.id)
    assert await key_seen(box) == "real-key"
    await box.stop()
    box = await provider_for(api, network="deny-all", env={"A": "new"}, ports=[5000]).resume_session(box.id)
    await box.detach()
    async with provider_for(api).resume_session(box.id) as box:
        assert ((await box.run("echo $A$B")).stdout, await key_seen(box), box.ports) == ("new\n", None, [5000])
