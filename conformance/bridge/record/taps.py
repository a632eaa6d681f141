"""Listening in on a bridge: on its link to the host, and on its agent or model."""

import asyncio
import shlex
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from websockets.asyncio.client import connect
from websockets.asyncio.server import ServerConnection, serve
from websockets.exceptions import ConnectionClosed

from conformance.bridge.drivers.bridge_process import summary_of
from conformance.bridge.drivers.environment import SandboxResources
from conformance.bridge.drivers.message_log import MessageLog, parse_message
from conformance.bridge.drivers.proxy_client import ProxyClient, proxied_agent
from conformance.core.json_text import parsed
from harness import limits
from harness._util import codec
from harness._util.json_values import JsonObject
from harness.bridge.host.process import parse_object
from harness.errors import SandboxError
from harness.protocol.jsonrpc import Lines
from harness.sandbox.contract import PortEndpoint, Process

_MODEL_TAP = Path(__file__).with_name("model_tap.py")
# A transcript is fuller with raw frames. The bridge ignores the other field, which hashes settings that it never sees.
_LEFT_OUT = ("rawEvents", "turnStartConfig")


async def tap_link(log: MessageLog, bridge: PortEndpoint) -> PortEndpoint:
    """An endpoint that leads to `bridge` and logs each frame."""

    async def relay(host: ServerConnection) -> None:
        assert host.request
        url = bridge.url.rstrip("/") + host.request.path
        async with connect(url, max_size=limits.FRAME_BYTES, proxy=None, ping_interval=None) as link:
            log.log("event", {"type": "connect"})

            async def pass_commands() -> None:
                with suppress(ConnectionClosed):
                    async for data in host:
                        command = {key: value for key, value in parse_message(data).items() if key not in _LEFT_OUT}
                        log.log("host>bridge", command)
                        await link.send(codec.dumps(command), text=True)
                await link.close()

            commands = asyncio.create_task(pass_commands())
            with suppress(ConnectionClosed):
                async for data in link:
                    log.log("bridge>host", parse_message(data))
                    await host.send(data)
            commands.cancel()

    listening = serve(relay, "127.0.0.1", 0, max_size=limits.FRAME_BYTES, ping_interval=None, close_timeout=0)
    server = await log.cleanup.enter_async_context(listening)
    return PortEndpoint(f"ws://127.0.0.1:{next(iter(server.sockets)).getsockname()[1]}")


async def tap_agent(log: MessageLog, resources: SandboxResources, implementation: str) -> str:
    """An implementation directory whose agent is the one in `implementation`, with each message logged."""
    real = parse_object(await resources.sandbox.read_bytes(f"{implementation}/implementation.json"))
    argv = [f"{implementation}/{real['executablePath']}", *real["args"]]

    async def relay(proxy: ProxyClient) -> None:
        env = {}
        if real["privateHome"]:
            home = f"{implementation}/home"
            env = {"HOME": home, "PATH": f"{home}/.local/bin:{proxy.launch['env'].get('PATH', '')}"}
        proxy.start_child(argv, env)
        async for stream, data in proxy.lines():
            is_for_the_agent = stream == "stdio"
            message = parse_object(data)
            if "method" in message or "id" in message:  # stray output is no part of the protocol
                log.log("bridge>agent" if is_for_the_agent else "agent>bridge", message)
            proxy.write("child" if is_for_the_agent else "stdio", data)
        if proxy.child_exit_code is not None:
            code = proxy.child_exit_code % 256
            log.log("event", {"type": "agent-exit", "code": code})
            proxy.exit(code)

    async def relay_each(launches: AsyncIterator[ProxyClient]) -> None:
        async for proxy in launches:
            log.cleanup.callback(proxy.close)
            log.spawn(relay(proxy))

    folder = resources.new_folder()
    descriptor = {"privateHome": False, "args": [], "envKeys": []}
    launches = await log.cleanup.enter_async_context(proxied_agent(resources, folder, descriptor))
    log.spawn(relay_each(launches))
    return folder


async def tap_model(log: MessageLog, resources: SandboxResources, env: Mapping[str, str]) -> str:
    """A base URL in the sandbox that leads to the one in `env`, with each exchange logged."""
    script = f"{resources.root}/model_tap.py"
    await resources.sandbox.write_bytes(script, _MODEL_TAP.read_bytes())
    base_url = env.get("ANTHROPIC_BASE_URL") or "https://api.anthropic.com"
    process = await resources.sandbox.spawn(f"exec {shlex.join([resources.python, '-I', '-S', script, base_url])}")
    log.cleanup.push_async_callback(process.kill)
    reports = _reports(process)
    port = await anext(reports, None)
    if port is None:
        raise SandboxError("The proxy that records the model's traffic did not start")
    log.spawn(_log_exchanges(log, reports))
    return f"http://127.0.0.1:{port}"


async def _reports(process: Process) -> AsyncIterator[Any]:
    lines = Lines()
    async for chunk in process.stdout:
        for line in lines.feed(chunk):
            yield codec.loads(line)


async def _log_exchanges(log: MessageLog, reports: AsyncIterator[Any]) -> None:
    """A reply is logged with its request and filled in as it comes, so that it precedes all that it causes."""
    replies: dict[int, JsonObject] = {}
    async for number, kind, value in reports:
        if kind == "request":
            log.log("bridge>model", summary_of(codec.loads(value)))
            replies[number] = {"status": 200, "events": [], "open": True}
            log.log("model>bridge", replies[number])
        elif kind == "status":
            replies[number]["status"] = value
            if value != 200:
                replies[number].pop("open", None)
        elif kind == "line":
            _add_line(replies[number], value)
        else:
            replies[number].pop("open", None)


def _add_line(reply: JsonObject, line: str) -> None:
    """Add a line of the response to an error's body, or to the events of a stream."""
    if reply["status"] != 200:
        so_far = reply.get("body", "")  # it stays a string until it is whole JSON
        reply["body"] = parsed(so_far + line if isinstance(so_far, str) else line)
        return
    if not line.startswith("data:"):
        return
    if data := parse_object(line.removeprefix("data:").encode()):
        reply["events"].append({"event": data.get("type", "message"), "data": data})
        if data.get("type") == "message_stop":
            reply.pop("open", None)
