"""Our host against our bridge server, in a real sandbox, with a scripted driver."""

import json
import os
import shlex
import signal
import sys
from pathlib import Path

import psutil

from harness.adapter import StartOptions, TurnOptions
from harness.bridge.host.runtime import BridgeRuntime
from harness.bridge.host.settings import BridgeSettings
from tests.support import scripted_bridge
from tests.support.cuttable_proxy import CuttableProxy
from tests.support.engines import eventually

BRIDGE_COMMAND = shlex.join([sys.executable, scripted_bridge.__file__])


class ScriptedRuntime(BridgeRuntime):
    restores = 0

    async def launch_settings(self, resuming):
        return {}, {"SCRIPTED_KEY": "a-secret-value"}

    async def start_frame(self, prompt, options):
        return self.shared_start(options) | {"prompt": prompt[0], "headers": {"x-team": "a-secret-value"}}

    async def rerun_frame(self, options):
        return await self.start_frame(['[["count", 2]]'], options)

    async def restore(self):
        self.restores += 1

    def lifecycle_data(self):
        return {}

    async def play(self, *script):
        await self.start_turn([json.dumps(script)], TurnOptions())

    async def until(self, *types):
        events = []
        while not events or not any(event.type in types for event in events[-3:]):
            events += await self.receive()
        return events

    async def run(self, *script):
        await self.play(*script)
        return await self.until("finish", "error")


class Rig:
    def __init__(self, box, stack):
        self.box, self.stack = box, stack
        self.state = Path(box.default_working_directory) / "state"
        self.diagnostics = []

    async def open(self, *, saved=None, continuing=False, rerun=False, debug=None, **settings):
        options = StartOptions(
            session_id="s",
            sandbox=self.box,
            work_dir=self.box.default_working_directory,
            saved=saved,
            continuing=continuing,
            rerun=rerun,
            debug=debug,
            report=self.diagnostics.append,
        )
        settings = BridgeSettings(**{"bridge_command": BRIDGE_COMMAND, **settings})
        runtime = await ScriptedRuntime("scripted", settings, options, str(self.state)).open()
        self.stack.push_async_callback(runtime.destroy)
        return runtime

    async def open_behind_proxy(self, **reconnect):
        async def port():
            return self.meta["port"]

        proxy = await self.stack.enter_async_context(CuttableProxy(port))
        return await self.open(port_endpoint={"url": proxy.url}, reconnect=reconnect), proxy

    @property
    def meta(self):
        return json.loads((self.state / "bridge-meta.json").read_text())

    async def kill(self):
        pid = self.meta["pid"]
        os.kill(pid, signal.SIGKILL)
        await eventually(lambda: not psutil.pid_exists(pid))


def deltas(events):
    return [int(event.delta) for event in events if event.type == "text-delta"]
