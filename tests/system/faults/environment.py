"""Where a cell is played: a state folder and supervisor of its own, the parts to strike, and what is left after."""

import asyncio
import json
import os
import signal
import subprocess
import time
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import psutil

from mock_sandbox import ScriptedModel, state
from mock_sandbox.engines import docker_client
from tests.support.cuttable_proxy import CuttableProxy
from tests.support.engines import eventually
from tests.support.programs import containers_of, has_exited
from tests.system.faults import scripted_turn

HOST_FREEZE_SECONDS = 35  # longer than any heartbeat waits
START_SECONDS = 25
SIGNALS = {"kill": signal.SIGKILL, "freeze": signal.SIGSTOP}


def can_mount(folder):
    mounted = not subprocess.run(["mount", "-t", "tmpfs", "tmpfs", folder], capture_output=True).returncode
    return mounted and not subprocess.run(["umount", folder]).returncode


def share_templates(home):
    (home / "snapshots").mkdir(parents=True)
    for entry in state.folder("snapshots").iterdir():
        if entry.suffix != ".lock":
            (home / "snapshots" / entry.name).symlink_to(entry)


def processes_in(folder):
    """Those that work under a folder of the test's own, or were given it as their state folder."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            places = (process.cwd(), process.environ().get("HARNESS_HOME", ""))
            if any(Path(place).is_relative_to(folder) for place in places) and not has_exited(process):
                found.append(process)
    return found


def jobs_in(folder):
    """The commands that the tests' agents leave running."""
    return [process for process in processes_in(folder) if command_of(process) == ["sleep", "600"]]


def command_of(process):
    with suppress(psutil.NoSuchProcess):
        return process.cmdline() or [""]
    return [""]


def bridge_meta(folder):
    """What the bridge that works under a folder says of itself."""
    patterns = ("work/.agent-runs/*", "home/.ai-sdk/harness-acp/*/*")
    for path in (path for pattern in patterns for path in folder.glob(f"{pattern}/bridge/bridge-meta.json")):
        return json.loads(path.read_text())
    return {}


def part_of(bridge, part):
    """The process of a part, from that of the bridge. None if it has not started."""
    word = {"agent": "A scripted ACP agent", "relay": "mcp/stdio.py"}.get(part)
    if not word:
        return bridge
    return next((child for child in bridge.children(recursive=True) if word in " ".join(command_of(child))), None)


class CellEnvironment(AsyncExitStack):
    def __init__(self, cell, folder, hosts, standby):
        super().__init__()
        self.cell, self.folder, self._hosts, self._standby = cell, folder, hosts, standby
        self.home, self.gate = folder / "home", folder / "gate" / "open"
        self.journal = []
        self.orphans = []
        """The processes that a struck bridge or agent had started."""
        self._keys, self._ended = set(), False
        self._host = self._victim = self._striking = None

    async def run(self):
        await self._set_up()
        if self.cell.phase not in ("bootstrap", "start", "mid-text") or self.cell.part == "call":
            self.gate.touch()
        await self._run_host(None)
        if self._striking:
            await self._striking
        if (self.cell.part, self.cell.fault) == ("host", "kill"):
            saved = [entry["state"] for entry in self.journal if entry["kind"] == "saved"]
            self._note("call", name="clean-up")
            await self._sandbox_ends()
            self._note("done", name="clean-up")
            await self._run_host(saved[-1] if saved else "")

    async def leftovers(self):
        """Everything but the templates, once the supervisor has had time to go."""
        with suppress(TimeoutError):
            await eventually(lambda: asyncio.sleep(0.5, not processes_in(self.folder)), 30)
        left = [f"process {command_of(process)[-3:]}"[:200] for process in processes_in(self.folder)]
        if self.cell.engine == "docker":
            left += [f"container {found['Name']}" for found in await asyncio.to_thread(containers_of, self.home)]
        temporary = [path for key in self._keys if (path := state.runtime_folder() / key).exists()]
        files = [*self.home.glob("sandboxes/*"), *self.folder.glob("tmp/*"), *temporary]
        return left + [f"file {path}" for path in files]

    def complaints(self):
        """What the host and the supervisor wrote to stderr."""
        return "".join(path.read_text() for path in (self.folder / "stderr", *self.home.glob("supervisors/*.log")))

    async def _set_up(self):
        for folder in (self.home, self.gate.parent, self.folder / "tmp"):
            folder.mkdir(parents=True)
        if self.cell.part == "disk":
            await _command("mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", self.home)
            self.push_async_callback(_command, "umount", "--lazy", self.home)
        share_templates(self.home)
        self._model = await self.enter_async_context(
            ScriptedModel([], otherwise=scripted_turn.model_step, side_calls=False)
        )
        self._proxy = await self.enter_async_context(CuttableProxy(self._far_port))
        self.push_async_callback(self._clear_away)

    async def _far_port(self):
        return int(self._model.url.rpartition(":")[2]) if self.cell.part == "model" else self._meta().get("port", 0)

    async def _run_host(self, successor):
        cell = self.cell
        link = {"startup_timeout_ms": START_SECONDS * 1000} if cell[:3] == ("bridge", "freeze", "start") else {}
        options = {
            "model_url": self._proxy.url.replace("ws:", "http:") if cell.part == "model" else self._model.url,
            "standby": self._standby.bridge_command,
            "link": link | ({"port_endpoint": {"url": self._proxy.url}} if cell.part == "websocket" else {}),
            "mounts": [str(self.gate.parent), str(state.folder("snapshots"))],
        }
        env = {"HARNESS_HOME": str(self.home), "HARNESS_SUPERVISOR_LINGER": "2", "TMPDIR": str(self.folder / "tmp")}
        with (self.folder / "stderr").open("a") as stderr:
            self._host = await asyncio.create_subprocess_exec(
                *self._hosts.command,
                json.dumps([cell, str(self.gate), options, successor]),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                env=os.environ | env,
                limit=1 << 24,
            )
        async for line in self._host.stdout:
            self.journal.append(entry := json.loads(line))
            self._keys |= {path.name for path in self.home.glob("sandboxes/*/")}
            await self._answer(entry)
        await self._host.wait()

    async def _answer(self, entry):
        match entry["kind"]:
            case "started":
                self._program = psutil.Process(entry["pid"])
            case "reached":
                self._striking = asyncio.create_task(self._strike())
                # The parts in the sandbox start only if the host goes on, and are struck as soon as they exist.
                if self.cell.phase != "start" or self.cell.part == "disk":
                    await self._striking
                self._host.stdin.write(b"\n")
            case "mend":
                await self._striking
                await self._mend()
                self._host.stdin.write(b"\n")
            case "recovered":
                with suppress(TimeoutError):
                    await eventually(lambda: all(map(has_exited, self.orphans)), 10)
                self._note("orphans", commands=[command_of(one)[:2] for one in self.orphans if not has_exited(one)])
                self._host.stdin.write(b"\n")

    async def _strike(self):
        part, fault = self.cell.part, self.cell.fault
        if self.cell.phase == "start" and part != "disk":
            await eventually(self._has_started)
        if part in ("model", "websocket"):
            {"cut": self._proxy.cut, "freeze": self._proxy.silence, "kill": self._proxy.go_down}[fault]()
        elif part == "disk":
            with suppress(OSError), (self.home / "filler").open("wb", buffering=0) as filler:
                while True:
                    filler.write(bytes(1 << 20))
        elif part == "container":
            await asyncio.to_thread(self._on_containers, "kill" if fault == "kill" else "pause")
        else:
            self._victim = self._process_of(part)
            if part in ("bridge", "agent"):
                self.orphans = self._started_by(self._victim)
            self._victim.send_signal(SIGNALS[fault])
        self.gate.touch()
        if (part, fault) == ("host", "freeze"):
            await asyncio.sleep(HOST_FREEZE_SECONDS)
            self._victim.resume()
        self._note("struck")

    async def _mend(self):
        """Put right what only the user can. The library must deal with every other part by itself."""
        (self.home / "filler").unlink(missing_ok=True)
        self._proxy.come_up()
        if self.cell[:2] == ("supervisor", "freeze"):
            self._victim.resume()
            await self._sandbox_ends()

    async def _sandbox_ends(self):
        """It has stopped if it is to be kept, and otherwise it has gone."""

        def has_ended(path):
            record = state.SandboxRecord.read(path)
            return not record or (record.kept and not record.expires_at)

        if not self._ended:
            await eventually(lambda: all(map(has_ended, self.home.glob("sandboxes/*.json"))))
            self._ended = True

    def _has_started(self):
        match self.cell.part:
            case "model":
                return self._model.requests
            case "websocket":
                return self._proxy.connections
            case "agent" | "relay" | "bridge":
                return self._meta().get("pid") and self._process_of(self.cell.part)
        return True

    def _process_of(self, part):
        if part == "host":
            return self._program
        if part not in ("supervisor", "guest"):
            return part_of(psutil.Process(self._meta()["pid"]), part)
        supervisor = next(
            found for found in processes_in(self.folder) if "mock_sandbox.supervisor" in command_of(found)
        )
        if part == "supervisor":
            return supervisor
        # A spare guest is still in the supervisor's directory, and so is bubblewrap itself.
        guests = (child for child in supervisor.children(recursive=True) if "guest.main" in command_of(child)[-1])
        return next(guest for guest in guests if guest.cwd() != supervisor.cwd())

    def _started_by(self, parent):
        return [parent, *parent.children(recursive=True), *jobs_in(self.folder)]

    def _meta(self):
        return next(filter(None, map(bridge_meta, self.home.glob("sandboxes/*/files"))), {})

    def _note(self, kind, **fields):
        self.journal.append({"kind": kind, "at": time.monotonic(), **fields})

    def _on_containers(self, action, **options):
        with docker_client.engine_at(None) as client:
            for container in containers_of(self.home):
                getattr(client, action)(container["Id"], **options)

    async def _clear_away(self):
        """After the verdict, remove what a failing cell has left, and the images of this cell's own templates."""
        if self._striking:
            self._striking.cancel()
        if self._host and self._host.returncode is None:
            self._host.kill()
            await self._host.wait()
        for process in processes_in(self.folder):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        if self.cell.engine == "docker":
            await asyncio.to_thread(self._on_containers, "remove_container", force=True)
            await asyncio.to_thread(self._remove_images)
        for key in self._keys:
            state.remove_tree(state.runtime_folder() / key)

    def _remove_images(self):
        with docker_client.engine_at(None) as client:
            for image in client.images(filters={"label": f"harness-kit.home={self.home}"}, quiet=True):
                client.remove_image(image, force=True)


async def _command(*arguments):
    assert await (await asyncio.create_subprocess_exec(*arguments)).wait() == 0
