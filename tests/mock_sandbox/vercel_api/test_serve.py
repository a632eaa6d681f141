"""`harness sandbox serve`, with unmodified apps."""

import asyncio
import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from mock_sandbox import state
from mock_sandbox.vercel_api.records import ApiSandbox
from tests.support import needs
from tests.support.engines import eventually, on_engines, unique
from tests.support.marks import soak
from tests.support.vercel import SDKS, finish, serve, start_serve

pytestmark = pytest.mark.slow

REAL = dict.fromkeys(("VERCEL_TOKEN", "VERCEL_OIDC_TOKEN", "MY_TOKEN"), "real-token")

PYTHON_PROLOGUE = """
import os
from vercel.sandbox import sync as sdk
def sh(box, script):
    print(box.run_process("bash", ["-c", script], capture_output=True).stdout.strip(), flush=True)
"""


def python_app(code):
    return ["--", sys.executable, "-c", PYTHON_PROLOGUE + code]


@on_engines("docker")
@pytest.mark.parametrize("sdk", SDKS.values())
async def test_the_javascript_sdk_drives_every_endpoint(engine, sdk, echo_url, sources_url):
    routes = ["--route", f"api.example.test={echo_url}", "--route", f"git.example.test={sources_url}"]
    app = [needs.node(), "--test-reporter=tap", needs.PEERS / "vercel-sdk.mjs"]
    assert "# pass 4\n" in await serve("--engine", engine, "--temporary", *routes, "--", *app, SDK=sdk, **REAL)


async def test_an_app_in_these_tests_has_loopback_as_its_only_network(engine):
    app = "import socket; print(socket.if_nameindex())"
    assert await serve("--engine", engine, sys.executable, "-c", app) == "[(1, 'lo')]\n"


@pytest.mark.parametrize("sdk", SDKS.values())
async def test_a_commonjs_app_gets_local_port_urls_and_its_real_token_is_not_used(engine, sdk):
    app = f"""
    const {{ Sandbox }} = require({json.dumps(str(needs.PEERS / "node_modules" / sdk))});
    Sandbox.create({{ ports: [3000], token: process.env.MY_TOKEN, teamId: "t", projectId: "p" }})
      .then((box) => console.log(box.domain(3000), process.env.VERCEL_TOKEN, process.env.VERCEL_OIDC_TOKEN));
    """
    out = await serve("--engine", engine, "--temporary", needs.node(), "-e", app, **REAL)
    assert out.startswith("http://127.0.0.1:")
    assert "real-token" not in out


async def test_a_python_app_gets_a_scripted_model_and_nothing_else(engine, tmp_path):
    (tmp_path / "script.toml").write_text('version = 1\n[[steps]]\nsay = "Scripted."\n')
    (tmp_path / "sitecustomize.py").write_text("print('their own')")
    request = json.dumps({"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hello"}]})
    app = f"""
box = sdk.create_sandbox()
sh(box, '''curl -sS https://api.anthropic.com/v1/messages -d '{request}' ''')
sh(box, "curl -sS https://unrouted.example.test")
print(os.environ["ANTHROPIC_API_KEY"], os.environ.get("AI_GATEWAY_API_KEY"))
"""
    keys = {"ANTHROPIC_API_KEY": "real-key", "AI_GATEWAY_API_KEY": "real-key", "PYTHONPATH": str(tmp_path), **REAL}
    keys |= {"HARNESS_HOME": str(tmp_path / "home"), "HARNESS_SUPERVISOR_LINGER": "1"}
    options = ["--engine", engine, "--temporary", "--script", tmp_path / "script.toml"]
    out = await serve(*options, *python_app(app), own_supervisor=True, **keys)
    assert out.count("their own") == 2  # in the server and in the app
    assert "Scripted." in out
    assert "unrouted.example.test is not among the hosts" in out
    assert "real-key" not in out


async def test_a_sandbox_outlives_the_server_and_its_header_values_do_not(engine, echo_url):
    name, options = unique(), ["--engine", engine, "--route", f"api.example.test={echo_url}"]
    first = f"""
rule = sdk.NetworkPolicyRule(transform=[sdk.NetworkPolicyTransform(headers={{"x-api-key": "hunter" + "2"}})])
box = sdk.create_sandbox(name="{name}", network_policy=sdk.NetworkPolicy.custom({{"api.example.test": [rule]}}))
sh(box, "echo kept >file; curl -sS https://api.example.test")
"""
    assert "hunter2" in await serve(*options, *python_app(first))
    record = ApiSandbox.find(name)
    assert (record.session.status, state.SandboxRecord.find(record.session.id)) == ("stopped", None)
    assert "hunter2" not in ApiSandbox.path_of(name).read_text()

    second = f"""
box = sdk.get_sandbox(name="{name}")
sh(box, "cat file; curl -sS https://api.example.test")
box.destroy(delete_orphan_snapshots=True)
"""
    out = await serve(*options, *python_app(second))
    assert out.startswith("kept\n")
    assert "set the rule again" in out


@pytest.mark.parametrize("number", [soak(signal.SIGTERM), signal.SIGKILL])
async def test_ending_the_server_ends_its_sandboxes(engine, number):
    name = unique()
    app = f"""
print(sdk.create_sandbox(name="{name}").current_session_id, flush=True)
parent = os.getppid()
while os.getppid() == parent:
    __import__("time").sleep(0.05)
"""
    process = await start_serve("--engine", engine, "--temporary", *python_app(app))
    session_id = (await process.stdout.readline()).decode().strip()
    assert state.SandboxRecord.find(session_id)
    process.send_signal(number)
    assert (await finish(process))[0] == (143 if number == signal.SIGTERM else -9)
    await eventually(lambda: not state.SandboxRecord.find(session_id))
    if number == signal.SIGKILL:
        after = f'box = sdk.get_sandbox(name="{name}"); print(box.status); box.destroy()'
        assert await serve("--engine", engine, *python_app(after)) == "aborted\n"
    assert ApiSandbox.find(name) is None


async def test_a_killed_servers_files_and_variables_are_there_at_the_next_resume(engine):
    name, doomed = unique(), unique()
    first = f"""
sdk.create_sandbox(name="{doomed}")
sh(sdk.create_sandbox(name="{name}", env={{"KEY": "hunter2"}}), "echo unsaved >file")
print(os.environ["SSL_CERT_FILE"], flush=True)
os.kill(os.getppid(), 9)
"""
    _, bundle, _ = await finish(await start_serve("--engine", engine, *python_app(first)))
    sessions = [ApiSandbox.find(one).session.id for one in (name, doomed)]

    second = f"""
box = sdk.get_sandbox(name="{name}")
sh(box, "echo $(cat file) $KEY")
box.destroy(delete_orphan_snapshots=True)
sdk.get_sandbox(name="{doomed}").destroy()
"""
    assert await serve("--engine", engine, *python_app(second)) == "unsaved hunter2\n"
    assert [state.SandboxRecord.find(session) for session in sessions] == [None, None]
    assert Path(bundle.strip()).parent not in state.runtime_folder().iterdir()


async def test_alone_it_prints_its_url_and_the_variables_for_an_app(engine):
    process = await start_serve("--engine", engine)
    url = (await process.stdout.readline()).decode().strip()
    process.send_signal(signal.SIGINT)
    code, _, exports = await finish(process)
    assert (code, f"export HARNESS_VERCEL_URL={url}\n" in exports) == (0, True)


async def test_the_printed_variables_hold_no_login_of_the_users_proxy_and_a_shell_keeps_its_own(engine):
    proxy = "http://me:hunter2@127.0.0.1:1"
    process = await start_serve("--engine", engine, HTTPS_PROXY=proxy)
    await process.stdout.readline()
    process.send_signal(signal.SIGINT)
    _, _, exports = await finish(process)
    assert "hunter2" not in exports
    undo = "from mock_sandbox.vercel_api.apps import *; undo_redirect(os.environ); print(os.environ['HTTPS_PROXY'])"
    script = f'{exports}{exports} "$0" -p process.env.HTTPS_PROXY; "$1" -c "$2"'
    shell = ["sh", "-uc", script, needs.node(), sys.executable, undo]
    assert (await asyncio.to_thread(subprocess.check_output, shell, env={"HTTPS_PROXY": proxy})).decode().split() == [
        proxy
    ] * 2


async def test_exit_codes_and_mistakes(engine):
    cases = [
        (["sh", "-c", "exit 7"], 7, ""),
        (["no-such-program"], 2, "Cannot run 'no-such-program'"),
        (["--route", "a.test", "true"], 2, "expected HOST=URL"),
        (["--route", "a.test=localhost", "true"], 2, "must look like"),
    ]
    processes = [await start_serve("--engine", engine, *arguments) for arguments, _, _ in cases]
    for (code, _, err), (_, expected, message) in zip(
        await asyncio.gather(*map(finish, processes)), cases, strict=True
    ):
        assert (code, message in err) == (expected, True), err
