"""The Deep Agents bridge. It listens first and loads Deep Agents meanwhile."""

import asyncio
import gc
import os
import shutil
import sqlite3
import sys
from importlib import import_module
from typing import TYPE_CHECKING, get_args

from typing_extensions import override

from harness._util import codec
from harness.adapters.deepagents.bridge import checkpoint_file
from harness.adapters.deepagents.bridge.model.access import VARIABLES, ModelAccess, ModelApi, client_module
from harness.bridge.server import Driver, Turn, serve
from harness.errors import CapabilityUnsupportedError, SessionStateError

if TYPE_CHECKING:
    from harness.adapters.deepagents.bridge.frames import DeepAgentsStart
    from harness.adapters.deepagents.bridge.graph import AgentGraph

_GRAPH_MODULE = "harness.adapters.deepagents.bridge.graph"


def main(argv: list[str]) -> None:
    """Serve a session until the host ends it. Exits at once if a flag is missing or the checkpoint is unusable."""
    flags = dict(zip(argv[::2], argv[1::2], strict=False))
    missing = [flag for flag in ("--workdir", "--bridge-state-dir") if not flags.get(flag)]
    if missing:
        sys.exit(f"[harness:deepagents:error] Missing {' and '.join(missing)}")
    # Taken out of the environment, so that no command or MCP server inherits them.
    access = ModelAccess({name: os.environ.pop(name) for name in VARIABLES if name in os.environ})
    os.environ.pop("VERCEL_OIDC_TOKEN", None)
    state_dir = flags["--bridge-state-dir"]
    try:
        driver = _DeepAgentsDriver(flags["--workdir"], state_dir, access, resume=flags.get("--resume") == "true")
    except SessionStateError as error:
        print(codec.dumps_text({"type": "bridge-state-unusable", "message": str(error)}), flush=True)
        sys.exit(f"[harness:deepagents:error] {error}")
    serve("deepagents", state_dir, driver)


def preload() -> None:
    """Do all the slow loading now. The fork server and the check of an installation call this."""
    from harness.adapters.deepagents.bridge.warmup import warm_up

    # The check leaves the bytecode of what it imports, for a directory that may be read-only later.
    apis = get_args(ModelApi) if "--check" in sys.argv else [ModelAccess(os.environ).preloaded_api]
    warm_up(apis)


class _DeepAgentsDriver(Driver):
    """Owns the checkpoint file, and hands each turn to the graph once that has loaded."""

    extensions = ("attachments", "steering", "compaction", "askAbout", "subagents", "memory")

    def __init__(self, work_dir: str, state_dir: str, access: ModelAccess, *, resume: bool) -> None:
        self._work_dir = work_dir
        self._access = access
        self._artifacts_dir = os.path.join(state_dir, "artifacts")
        self._path = os.path.join(state_dir, checkpoint_file.FILE_NAME)
        self._save_error: Exception | None = None
        try:
            self._database = checkpoint_file.reopen(self._path) if resume else checkpoint_file.create(self._path)
        except (OSError, sqlite3.Error) as error:
            # A state directory that cannot be written stops no turn (BR-01).
            self._save_error = error
            self._database = sqlite3.connect(":memory:", check_same_thread=False)
        self._graph: AgentGraph | None = None
        self._running: asyncio.Task[None] | None = None

    @override
    def listening(self) -> None:
        self._loading = asyncio.create_task(self._load())

    @override
    async def run_turn(self, start: "DeepAgentsStart", turn: Turn) -> None:
        if not isinstance(start["prompt"], str):
            raise CapabilityUnsupportedError("Deep Agents takes only text as a prompt")
        if self._save_error:
            turn.warn(f"The conversation is not being saved: {self._save_error}")

        async def run() -> None:
            graph = await asyncio.shield(self._loading)
            await graph.run_turn(start, turn)

        self._running = asyncio.create_task(run())
        turn.on_abort(self._running.cancel)
        await self._running

    @override
    async def close(self, discard: bool) -> None:
        if self._running and not self._running.done():
            self._running.cancel()
            await asyncio.wait([self._running])
        if self._graph:
            await self._graph.close()
        self._database.close()
        if discard and not self._save_error:
            checkpoint_file.delete(self._path)
            shutil.rmtree(self._artifacts_dir, ignore_errors=True)

    async def _load(self) -> "AgentGraph":
        modules = [_GRAPH_MODULE, client_module(self._access.preloaded_api)]
        if not all(name in sys.modules for name in modules):
            await asyncio.to_thread(_import_modules, modules)
        from harness.adapters.deepagents.bridge.graph import AgentGraph

        self._graph = AgentGraph(self._work_dir, self._artifacts_dir, self._database, self._access)
        return self._graph


def _import_modules(names: list[str]) -> None:
    """Import with the garbage collector off: what an import makes is never freed, so scanning it is lost time."""
    gc.disable()
    try:
        for name in names:
            import_module(name)
    finally:
        gc.freeze()
        gc.enable()
