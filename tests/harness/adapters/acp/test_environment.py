import json
import re
import shlex

import pytest

from harness import HarnessAgent
from harness.adapters.acp.bridge.launch import LaunchConfig
from harness.errors import BridgeError, CapabilityUnsupportedError, SettingsError
from harness.sandbox.credentials import credential_transformation
from mock_sandbox import LocalSandbox
from tests.support.acp import agent_for, report, script, scripted_acp
from tests.support.engines import need_engine
from tests.support.gateway import http_server

KEY = "sk-real-dummy-key"
AI_GATEWAY_ENV = {
    "MODEL_KEY": {"$source": "gateway-api-key"},
    "CONFIG": {
        "url": {"$source": "gateway-base-url", "ensureSuffix": "/v1", "suffix": "ignored"},
        "headers": [{"$source": "gateway-authorization"}, {"$source": "client-app", "prefix": "<", "suffix": ">"}],
    },
}
AI_GATEWAY = {
    "auth": {"AI_GATEWAY_API_KEY": KEY, "AI_GATEWAY_BASE_URL": "https://gateway.test/v1/", "MODEL_KEY": "direct"},
    "provider_authentication": {"gateway": {"env": AI_GATEWAY_ENV}},
    "client_app": {"name": "app", "version": "2"},
}


def broker(*, env, sandbox_env, headers):
    match, real = ({"x-key": values["MODEL_KEY"]} for values in (sandbox_env, env))
    return [
        credential_transformation(
            match_url="https://gateway.test", match_headers=match, transform_headers=real | headers
        )
    ]


BROKERED = {"credential_env": ["MODEL_KEY"], "credential_brokering": broker}


def login_file(source):
    return lambda **given: [{"path": ".agent/auth.json", "content": given[source]["MODEL_KEY"]}]


async def test_the_sandbox_holds_placeholders_that_are_swapped_outside_it_also_after_a_resume():
    call = "import os, urllib.request as u; h = {'x-key': os.environ['MODEL_KEY']}; "
    call += "print(u.urlopen(u.Request('https://gateway.test/', headers=h)).read().decode())"
    async with http_server() as port:
        routes = {"gateway.test": f"http://127.0.0.1:{port}"}
        agent = HarnessAgent(
            harness=scripted_acp(**AI_GATEWAY, **BROKERED, authentication_files=login_file("sandbox_env")),
            sandbox=LocalSandbox(engine=need_engine("docker"), network="routes-only", routes=routes),
            headers={"x-team": "blue"},
        )
        session = await agent.create_session()
        try:
            env = (await report(session))["env"]
        finally:
            state = await session.stop()
        async with agent.create_session(session_id=session.id, resume_from=state) as session:
            sent = json.loads((await session.generate(script(("shell", f"python3 -c {shlex.quote(call)}")))).text)
            stored = await session.sandbox.run("stat -c %a ~/.agent/auth.json; cat ~/.agent/auth.json")
    assert (sent["headers"]["x-key"], sent["headers"]["x-team"]) == (KEY, "blue")
    assert re.fullmatch(r"aisdkhc_[\w-]{43}", env["MODEL_KEY"])
    config = json.loads(env["CONFIG"])
    assert re.fullmatch(r"Bearer aisdkhc_[\w-]{43}", config["headers"][0])
    assert (config["url"], config["headers"][1]) == ("https://gateway.test/v1", "<app/2>")
    assert stored.stdout == f"600\n{env['MODEL_KEY']}"
    assert KEY not in json.dumps(env) + state.model_dump_json()


@pytest.mark.parametrize("settings", [AI_GATEWAY, {"auth": {"MODEL_KEY": KEY}, **BROKERED}], ids=["gateway", "direct"])
async def test_a_real_key_enters_the_sandbox_only_by_consent(box, settings):
    with pytest.raises(CapabilityUnsupportedError, match="forward_credentials=True"):
        await box.open(agent_for(scripted_acp(**settings)))
    session = await box.open(agent_for(scripted_acp(**settings), forward_credentials=True))
    assert (await report(session))["env"]["MODEL_KEY"] == KEY
    assert KEY not in (await session.detach()).model_dump_json()


async def test_a_forwarding_hook_replaces_the_key_and_a_login_file_cannot_bring_it_back(box):
    settings = AI_GATEWAY | {"credential_forwarding": lambda *, credential, environment_variable_name: "short-lived"}
    with pytest.raises(CapabilityUnsupportedError, match=r"\.agent/auth\.json"):
        await box.open(agent_for(scripted_acp(**settings, authentication_files=login_file("env"))))
    env = (await report(await box.open(agent_for(scripted_acp(**settings)))))["env"]
    assert (env["MODEL_KEY"], json.loads(env["CONFIG"])["headers"][0]) == ("short-lived", "Bearer short-lived")


async def test_the_ai_gateway_is_used_only_with_its_key(box):
    with pytest.raises(SettingsError, match="AI_GATEWAY_API_KEY"):
        await box.open(agent_for(scripted_acp(**AI_GATEWAY | {"auth": "ai-gateway"})))
    assert "CONFIG" not in (await report(await box.open(agent_for(scripted_acp(**AI_GATEWAY | {"auth": {}})))))["env"]


def launch(directory, **env):
    descriptor = {"executablePath": "agent", "privateHome": False, "args": [], "envKeys": []}
    (directory / "implementation.json").write_text(json.dumps(descriptor))
    (directory / "agent").symlink_to("/usr/bin/env")
    flags = [
        word
        for flag in ("workdir", "bridge-state-dir", "implementation-dir", "bridge-type")
        for word in (f"--{flag}", str(directory))
    ]
    return LaunchConfig(flags, {"AI_SDK_ACP_CLIENT_APP_NAME": "app", "AI_SDK_ACP_CLIENT_APP_VERSION": "2", **env})


def test_the_bridge_resolves_ai_gateway_variables_for_a_host_that_leaves_that_to_it(tmp_path):
    child = launch(
        tmp_path,
        AI_SDK_ACP_BRIDGE_CONFIGURATION=json.dumps(
            {"providerAuthentication": {"type": "ai-gateway", "env": AI_GATEWAY_ENV}}
        ),
        AI_SDK_ACP_GATEWAY_API_KEY=KEY,
        AI_SDK_ACP_GATEWAY_BASE_URL="https://gateway.test",
    ).spawn({})
    lines = child.process.communicate()[0].decode().splitlines()
    child.kill()
    config = f'CONFIG={{"url":"https://gateway.test/v1","headers":["Bearer {KEY}","<app/2>"]}}'
    assert lines.pop().startswith("HARNESS_GUARD=")
    assert lines == [f"MODEL_KEY={KEY}", config]


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ({"AI_SDK_ACP_BRIDGE_CONFIGURATION": "{"}, "does not hold a JSON object"),
        ({"AI_SDK_ACP_BRIDGE_CONFIGURATION": '{"sessionMeta": 5}'}, "sessionMeta"),
        ({"AI_SDK_ACP_CLIENT_APP_NAME": ""}, "without AI_SDK_ACP_CLIENT_APP_NAME"),
    ],
)
def test_a_malformed_launch_is_fatal(tmp_path, env, message):
    with pytest.raises(BridgeError, match=message):
        launch(tmp_path, **env)
