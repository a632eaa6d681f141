"""An adapter that plays scripts in memory, and a sandbox on a temporary directory: all that the agent needs."""

import asyncio
import json
import os
import re
import signal
from contextlib import suppress
from pathlib import Path

from harness import Adapter, BuiltinTool, HarnessAgent, NetworkSandbox, Runtime, SandboxError, SandboxProvider
from harness._util import codec
from harness._util.opening import Opening
from harness.errors import TurnLostError
from harness.protocol.events import Event, parse_event
from harness.sandbox.contract import Process

NO_USAGE = {"inputTokens": {}, "outputTokens": {}}


def usage(given, made):
    return {"inputTokens": {"total": given}, "outputTokens": {"total": made}}


def text(*deltas, id="t", kind="text"):
    middle = [{"type": f"{kind}-delta", "id": id, "delta": delta} for delta in deltas]
    return [{"type": f"{kind}-start", "id": id}, *middle, {"type": f"{kind}-end", "id": id}]


def step(reason="stop", used=NO_USAGE):
    return {"type": "finish-step", "finishReason": {"unified": reason}, "usage": used}


def finish(reason="stop", used=NO_USAGE):
    return {"type": "finish", "finishReason": {"unified": reason}, "totalUsage": used}


def reply(*deltas):
    return [*text(*deltas, id="reply"), step(), finish()]


def call(id, name, input=None, **fields):
    return {"type": "tool-call", "toolCallId": id, "toolName": name, "input": json.dumps(input or {}), **fields}


def builtin(id, name="bash", input=None, **fields):
    return call(id, name, input or {"command": "ls"}, providerExecuted=True, **fields)


def result(id, name, value, **fields):
    return {"type": "tool-result", "toolCallId": id, "toolName": name, "result": value, **fields}


def echo(id, name):
    """Wait for the host's result and repeat it, as a bridge does."""

    async def wait(bridge):
        output, is_error = await bridge.answer(id)
        return [result(id, name, output, isError=is_error)]

    return wait


def host_call(id, name, input=None):
    return [call(id, name, input), echo(id, name), step("tool-calls")]


def gated(id):
    """A built-in call that asks for approval."""

    async def wait(bridge):
        approved, reason = await bridge.answer(f"ok-{id}")
        return [result(id, "bash", "ran" if approved else reason, isError=not approved)]

    return [builtin(id), {"type": "tool-approval-request", "approvalId": f"ok-{id}", "toolCallId": id}, wait]


async def forever(bridge):
    await asyncio.Event().wait()


class Bridge:
    """The far side, which outlives a runtime. A script holds frames, and async functions that return more."""

    def __init__(self, scripts):
        self.scripts = list(scripts)
        self.commands = []
        self.log = []
        self.grew = asyncio.Event()
        self._answers = {}
        self._task = None

    def sent(self, kind):
        return [command[1:] for command in self.commands if command[0] == kind]

    def answer(self, id):
        return self._answers.setdefault(id, asyncio.get_running_loop().create_future())

    def settle(self, id, value):
        if not self.answer(id).done():
            self.answer(id).set_result(value)

    def play(self):
        self._answers.clear()
        self._task = asyncio.create_task(self._play(self.scripts.pop(0)))

    async def halt(self):
        if task := self._task:
            self._task = None
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)

    async def _play(self, script):
        for item in script:
            if callable(item):
                await self._play(await item(self) or ())
                continue
            seq = self.log[-1].seq if self.log else 0
            # A tuple is several events made of one frame.
            for frame in item if isinstance(item, tuple) else [item]:
                event = frame.model_copy() if isinstance(frame, Event) else parse_event(codec.dumps(frame))
                event.seq = seq + 1
                self.log.append(event)
            self.grew.set()


class ScriptedRuntime(Runtime):
    def __init__(self, adapter, options):
        self.adapter, self.bridge, self.options = adapter, adapter.bridge, options
        self.floor = (options.saved or {}).get("cursor", 0)
        self.position = sum(event.seq <= self.floor for event in self.bridge.log)

    async def start_turn(self, prompt, options):
        await self.bridge.halt()
        self.bridge.commands.append(("start", list(prompt), options))
        self.position = len(self.bridge.log)
        self.floor = self.bridge.log[-1].seq if self.bridge.log else 0
        self.bridge.play()

    async def continue_turn(self, options):
        self.bridge.commands.append(("continue", options))
        if "bridge" not in self.options.saved:
            if not self.options.rerun:
                raise TurnLostError("lost")
            await self.start_turn([], options)

    async def receive(self):
        log = self.bridge.log
        while self.position == len(log):
            self.bridge.grew.clear()
            await self.bridge.grew.wait()
        start = self.position
        self.position = min(len(log), start + self.adapter.batch)
        while self.position < len(log) and log[self.position].seq == log[self.position - 1].seq:
            self.position += 1
        return log[start : self.position]

    def submit_tool_result(self, tool_call_id, output, *, is_error=False, part=None):
        self.bridge.commands.append(("result", tool_call_id, output, is_error, part))
        self.bridge.settle(tool_call_id, (output, is_error))

    def submit_approval(self, approval_id, approved, reason=None):
        self.bridge.commands.append(("approval", approval_id, approved, reason))
        self.bridge.settle(approval_id, (approved, reason))

    def abort(self):
        self.bridge.commands.append(("abort",))

    async def detach(self, cursor=None):
        self.bridge.commands.append(("detach", cursor))
        return {"bridge": {"token": "the-secret-token"}, "cursor": cursor or self.floor}

    async def stop(self, cursor=None):
        self.bridge.commands.append(("stop", cursor))
        await self.bridge.halt()
        return {"cursor": cursor or self.floor}

    async def destroy(self):
        self.bridge.commands.append(("destroy",))
        await self.bridge.halt()


class Scripted(Adapter):
    harness_id = "scripted"
    supports_builtin_approvals = True
    runtime_class = ScriptedRuntime
    batch = 1000

    def __init__(self, *scripts, recipe=None):
        self.bridge = Bridge(scripts)
        self.starts = []
        self._recipe = recipe
        command = {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]}
        self.builtin_tools = {
            "bash": BuiltinTool(input_schema=command),
            "read": BuiltinTool(),
            "askUserQuestions": BuiltinTool(),
        }

    def recipe(self):
        return self._recipe

    async def start(self, options):
        self.starts.append(options)
        return self.runtime_class(self, options)


class _Process(Process):
    def __init__(self, process):
        self._process = process
        self.stdout, self.stderr = aiter(process.stdout), aiter(process.stderr)

    async def wait(self):
        return await self._process.wait()

    async def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        await self._process.communicate()


class Folder(NetworkSandbox):
    ports = ()

    def __init__(self, root, id="folder"):
        Path(root).mkdir(parents=True, exist_ok=True)
        self.id, self.default_working_directory = id, str(root)
        self.journal = []

    def _path(self, path):
        return Path(self.default_working_directory, path)

    async def spawn(self, command, *, working_directory=None, env=None):
        self.journal.append(("spawn", command))
        pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.PIPE}
        cwd = self._path(working_directory or ".")
        return _Process(await asyncio.create_subprocess_shell(command, cwd=cwd, start_new_session=True, **pipes))

    async def read_stream(self, path):
        async def whole():
            yield self._path(path).read_bytes()

        self.journal.append(("read", path))
        return whole() if self._path(path).is_file() else None

    async def write_stream(self, path, chunks):
        self.journal.append(("write", path))
        self._path(path).parent.mkdir(parents=True, exist_ok=True)
        self._path(path).write_bytes(b"".join([chunk async for chunk in chunks]))

    async def port_endpoint(self, port, protocol="https"):
        raise NotImplementedError

    async def stop(self):
        self.journal.append("stop")

    async def destroy(self):
        self.journal.append("destroy")

    async def detach(self):
        self.journal.append("detach")


class Folders(SandboxProvider):
    provider_id = "folders"

    def __init__(self, root):
        self.root, self.boxes, self.requests = Path(root), {}, []

    def create_session(self, *, session_id=None, identity=None, on_first_create=None, on_standby=None):
        async def create():
            self.requests.append({"session_id": session_id, "identity": identity, "on_standby": on_standby})
            box = self.boxes[session_id] = Folder(self.root / "box")
            if on_first_create:
                await on_first_create(box)
            return box

        return Opening(create)

    def resume_session(self, session_id):
        async def resume():
            if session_id not in self.boxes:
                raise SandboxError(f"There is no sandbox for {session_id}")
            return self.boxes[session_id]

        return Opening(resume)


def agent_for(tmp_path, *scripts, **settings):
    return HarnessAgent(**{"harness": Scripted(*scripts), "sandbox": Folders(tmp_path), **settings})


async def drain(stream):
    return [part async for part in stream]


def types(parts):
    return [part.type for part in parts]


def comparable(parts):
    """Without the parts that frame each call, and with ids numbered in the order of their first use."""
    ids = {}
    wire = json.dumps([part.to_wire() for part in parts if part.type not in ("start", "finish")])
    return re.sub(
        r'"(?:toolCallId|approvalId|id)": "([^"]+)"', lambda match: f"id {ids.setdefault(match[1], len(ids))}", wire
    )
