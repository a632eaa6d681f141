"""Plain processes of this machine, with a directory and an environment of their own. Nothing is isolated."""

import asyncio
import os
import sys
from contextlib import AsyncExitStack
from pathlib import Path

from typing_extensions import override

from harness.sandbox.network.trust import host_bundle
from mock_sandbox import state
from mock_sandbox.engines.base import StartedGuest
from mock_sandbox.engines.directory import DirectoryEngine, GuestProcess, tools_folder
from mock_sandbox.gateway.outbound.relay import ProxyRelay
from mock_sandbox.guest import processes
from mock_sandbox.guest.link import Link
from mock_sandbox.settings import LaunchOptions
from mock_sandbox.state import SandboxRecord, Snapshot

MARK = "HARNESS_SANDBOX"
SPARE_DELAY_SECONDS = 1  # long enough to leave the cores to whatever the new sandbox starts first
_BUNDLE_VARIABLES = ("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


class ProcessEngine(DirectoryEngine):
    """Runs each guest as a plain child of the supervisor."""

    isolates = False

    def __init__(self) -> None:
        self._spare: asyncio.Task[GuestProcess] | None = None

    @override
    def problem(self) -> None:
        return None

    @override
    async def start(self, record: SandboxRecord, options: LaunchOptions, link: Link) -> StartedGuest:
        files = (record.directory / "files").resolve()
        temporary = _temporary(record)
        temporary.mkdir(mode=0o700, exist_ok=True)
        env = {
            "HOME": str(files / "home"),
            "TMPDIR": str(temporary),
            "PATH": os.pathsep.join([str(tools_folder()), options.path]),
            MARK: record.key,
        }
        if sys.platform == "darwin":
            env["LANG"] = "en_US.UTF-8"  # older releases have no C.UTF-8
        if options.bootstrap and options.uv_cache:
            env["UV_CACHE_DIR"] = options.uv_cache
        env |= await asyncio.to_thread(_trust_variables, record, options)
        async with AsyncExitStack() as starting:
            relay = await starting.enter_async_context(ProxyRelay(options.host_environment))
            env |= relay.variables()
            guest = await self._take_guest()
            await guest.connect(link)
            resources = starting.pop_all()

        async def end() -> str:
            await resources.aclose()
            stderr = await guest.end()
            # A guest that was killed has left its commands behind, and only on Linux can one adopt their orphans.
            if guest.exit_code or sys.platform != "linux":
                processes.send(await asyncio.to_thread(processes.with_variable, MARK, record.key))
            self._keep_spare()
            return stderr

        return StartedGuest(str(files / "work"), env, end)

    @override
    async def remove(self, record: SandboxRecord | Snapshot) -> None:
        await asyncio.to_thread(state.remove_tree, _temporary(record))

    async def _take_guest(self) -> GuestProcess:
        """Starting Python is most of a start, so the next guest is kept waiting."""
        spare = self._spare
        self._spare = None
        asyncio.get_running_loop().call_later(SPARE_DELAY_SECONDS, self._keep_spare)
        if spare:
            guest = await spare
            if guest.exit_code is None:
                return guest
        return await GuestProcess.start()

    def _keep_spare(self) -> None:
        if not self._spare:
            self._spare = asyncio.create_task(GuestProcess.start())


def _trust_variables(record: SandboxRecord, options: LaunchOptions) -> dict[str, str]:
    """With no gateway, commands verify real servers, and many would not look at the system's store by themselves."""
    path = options.host_environment.get("SSL_CERT_FILE")
    if not path:
        path = str(record.directory / "host-ca.pem")
        Path(path).write_bytes(host_bundle(options.host_environment))
    return dict.fromkeys(_BUNDLE_VARIABLES, path)


def _temporary(record: SandboxRecord | Snapshot) -> Path:
    return state.runtime_folder() / record.key
