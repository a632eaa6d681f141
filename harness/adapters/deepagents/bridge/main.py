"""The Deep Agents bridge. It listens first and loads the runtime meanwhile."""

import asyncio
import gc
import os
import shutil
import sqlite3
import sys
from importlib import import_module
from typing import TYPE_CHECKING

from harness._util import codec
from harness.adapters.deepagents.bridge import checkpoint_file
from harness.adapters.deepagents.bridge.model.access import VARIABLES, ModelAccess
from harness.bridge.server import Driver, Turn, serve
from harness.errors import CapabilityUnsupportedError, SessionStateError
from harness.protocol.frames import Frame

if TYPE_CHECKING:
    from harness.adapters.deepagents.bridge.conversation import AgentGraph

_RUNTIME = "harness.adapters.deepagents.bridge.conversation"


def main(argv: list[str]) -> None:
    flags = dict(zip(argv[::2], argv[1::2], strict=False))
    if missing := [flag for flag in ("--workdir", "--bridge-state-dir") if not flags.get(flag)]:
        sys.exit(f"[harness:deepagents:error] Missing {' and '.join(missing)}")
    # Taken out of the environment, so that no command or MCP server inherits them.
    access = ModelAccess({name: os.environ.pop(name) for name in VARIABLES if name in os.environ})
    os.environ.pop("VERCEL_OIDC_TOKEN", None)
    state_dir = flags["--bridge-state-dir"]
    try:
        driver = DeepAgentsDriver(flags["--workdir"], state_dir, access, resume=flags.get("--resume") == "true")
    except SessionStateError as error:
        print(codec.dumps_text({"type": "bridge-state-unusable", "message": str(error)}), flush=True)
        sys.exit(f"[harness:deepagents:error] {error}")
    serve("deepagents", state_dir, driver)


def preload() -> None:
    from harness.adapters.deepagents.bridge.warmup import rehearse

    rehearse()


class DeepAgentsDriver(Driver):
    def __init__(self, work_dir: str, state_dir: str, access: ModelAccess, *, resume: bool) -> None:
        self._work_dir = work_dir
        self._access = access
        self._artifacts_dir = os.path.join(state_dir, "artifacts")
        self._path = os.path.join(state_dir, checkpoint_file.FILE_NAME)
        self._unsaved: Exception | None = None
        try:
            self._database = checkpoint_file.reopen(self._path) if resume else checkpoint_file.create(self._path)
        except (OSError, sqlite3.Error) as error:
            # A state directory that cannot be written stops no turn (BR-01).
            self._unsaved = error
            self._database = sqlite3.connect(":memory:", check_same_thread=False)
        self._conversation: AgentGraph | None = None
        self._running: asyncio.Task[None] | None = None

    def listening(self) -> None:
        self._loading = asyncio.create_task(self._load())

    async def run_turn(self, start: Frame, turn: Turn) -> None:
        if not isinstance(start["prompt"], str):
            raise CapabilityUnsupportedError("Deep Agents takes only text as a prompt")
        if self._unsaved:
            turn.warn(f"The conversation is not being saved: {self._unsaved}")

        async def run() -> None:
            await (await asyncio.shield(self._loading)).run_turn(start, turn)

        self._running = asyncio.create_task(run())
        turn.on_abort(self._running.cancel)
        await self._running

    async def close(self, discard: bool) -> None:
        if self._running and self._running.cancel():
            await asyncio.wait([self._running])
        if self._conversation:
            await self._conversation.close()
        self._database.close()
        if discard and not self._unsaved:
            checkpoint_file.delete(self._path)
            shutil.rmtree(self._artifacts_dir, ignore_errors=True)

    async def _load(self) -> "AgentGraph":
        if _RUNTIME not in sys.modules:
            await asyncio.to_thread(_import_runtime)
        from harness.adapters.deepagents.bridge.conversation import AgentGraph

        self._conversation = AgentGraph(self._work_dir, self._artifacts_dir, self._database, self._access)
        return self._conversation


def _import_runtime() -> None:
    """All that an import makes lives for good, so the collector would only lose time on it."""
    gc.disable()
    try:
        import_module(_RUNTIME)
    finally:
        gc.freeze()
        gc.enable()
