"""Getting a sandbox ready for an adapter: templates, hooks and the work directory."""

import asyncio
import posixpath
import shlex
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from pydantic import field_validator, model_validator

from harness._util.blocking import Blocking, as_async
from harness._util.models import Settings, validating
from harness._util.opening import Opening
from harness._util.user_functions import call_back
from harness.adapter import Adapter
from harness.errors import SandboxError, SettingsError
from harness.sandbox.bootstrap import apply_recipe, collation_key, has_some_version, identity_of, run_once
from harness.sandbox.contract import NetworkSandbox, Sandbox, SandboxProvider, SandboxView

_IDENTITY_VERSION = "1"


class SandboxConfig(Settings):
    """How an agent sets up its sandboxes. Both hooks are called as `hook(sandbox, work_dir)`, and may be async.

    Attributes:
        work_dir: Where the agent works, as a relative path inside the sandbox's default directory. By default each
            session has a folder of its own.
        on_bootstrap: Runs once for each `bootstrap_hash`. What it leaves becomes part of the template.
        bootstrap_hash: Any text, to be changed whenever `on_bootstrap` changes. Give both or neither.
        on_session: Runs for every new and every resumed session.
    """

    work_dir: str | None = None
    on_bootstrap: Callable[[Sandbox, str], object] | None = None
    bootstrap_hash: str | None = None
    on_session: Callable[[Sandbox, str], object] | None = None

    @field_validator("work_dir")
    @classmethod
    def _stay_inside(cls, path: str | None) -> str | None:
        if path is None:
            return None
        normal = posixpath.normpath(path)
        if normal.split("/")[0] in ("", ".", "..") or "\0" in path or "\\" in path:
            raise ValueError("must be a relative POSIX path to a directory inside the sandbox's default directory")
        return normal

    @model_validator(mode="after")
    def _hook_has_hash(self) -> Self:
        if (self.on_bootstrap is None) != (self.bootstrap_hash is None):
            raise ValueError("give on_bootstrap and bootstrap_hash together")
        return self


SandboxConfigLike = SandboxConfig | Mapping[str, Any] | None


def read_config(given: SandboxConfigLike) -> SandboxConfig:
    """Validate a `sandbox_config` that may be a dict. Raises `SettingsError` for a bad one."""
    with validating("sandbox_config"):
        return SandboxConfig.model_validate(given or {})


def restricted(sandbox: Sandbox, env: Mapping[str, str] | None = None) -> Sandbox:
    """Return the view that hooks and host tools get: commands and files only, with the session's variables."""
    view = sandbox.restricted() if isinstance(sandbox, NetworkSandbox) else sandbox
    return SandboxView(view, env) if env else view


class Provisioner:
    """Makes sandboxes ready for one adapter, with one `SandboxConfig`."""

    def __init__(self, adapter: Adapter, config: SandboxConfig) -> None:
        self._adapter = adapter
        self._config = config
        self._recipe = adapter.recipe()

    @property
    def identity(self) -> str | None:
        """The name of the template to make sandboxes from, or None if there is nothing to install."""
        config = self._config
        recipe = self._recipe.identity if self._recipe else None
        if config.on_bootstrap or (recipe and config.work_dir):
            return identity_of([_IDENTITY_VERSION, recipe, config.bootstrap_hash, config.work_dir])
        return recipe

    def create(self, provider: SandboxProvider, session_id: str | None) -> Opening[NetworkSandbox]:
        """Have the provider make a sandbox, and first the template if it lacks that."""
        identity = self.identity
        return provider.create_session(
            session_id=session_id,
            identity=identity,
            on_first_create=self._bootstrap if identity else None,
            on_standby=self._adapter.stand_by,
        )

    def work_dir(self, default_directory: str, session_id: str) -> str:
        """Where that session's agent works."""
        return posixpath.join(default_directory, self._config.work_dir or f"{self._adapter.harness_id}-{session_id}")

    async def enter(
        self, sandbox: Sandbox, session_id: str, env: Mapping[str, str] | None = None, *, resuming: bool = False
    ) -> str:
        """Make any sandbox ready for a session, and return the work directory."""
        work_dir = self.work_dir(await sandbox.default_directory(), session_id)
        # In a sandbox made from a template, each of these is one round trip.
        outcomes = await asyncio.gather(
            self._bootstrap(sandbox, resuming), _make_directory(sandbox, work_dir), return_exceptions=True
        )
        for outcome in outcomes:
            if isinstance(outcome, BaseException):
                raise outcome
        if self._config.on_session:
            await call_back(self._config.on_session, restricted(sandbox, env), work_dir)
        return work_dir

    async def _bootstrap(self, sandbox: Sandbox, resuming: bool = False) -> None:
        # A resumed session keeps what it has: that may be running, and its policy may bar the package registries.
        if self._recipe and not (resuming and await has_some_version(sandbox, self._recipe)):
            await apply_recipe(sandbox, self._recipe)
        await _run_bootstrap_hook(sandbox, self._config)


async def prepare_harness_sandbox_template(
    *,
    harness: Adapter,
    sandbox_provider: SandboxProvider | Blocking[SandboxProvider],
    sandbox_config: SandboxConfigLike = None,
) -> None:
    """Build the provider's template now, so that the first session starts quickly or offline.

    Args:
        harness: The adapter whose recipe is installed.
        sandbox_provider: The provider that keeps the template.
        sandbox_config: The same as the agent will have, or else it needs another template.

    Raises:
        SettingsError: `sandbox_config` cannot be used.
        SandboxError: The sandbox cannot be made, or the installation fails.
    """
    provisioner = Provisioner(harness, read_config(sandbox_config))
    if provisioner.identity:
        async with provisioner.create(as_async(sandbox_provider), None):
            pass


@dataclass(frozen=True)
class PreparedSandbox:
    """What `prepare_sandbox_for_harness` installed.

    Attributes:
        identity: A hash of all of it, by which to name a snapshot. None if there was no recipe and no hook.
        recipe_identities: The hash of each adapter's recipe, by `harness_id`.
        skipped_harness_ids: The adapters that have no recipe.
    """

    identity: str | None
    recipe_identities: dict[str, str]
    skipped_harness_ids: list[str]


async def prepare_sandbox_for_harness(
    sandbox: Sandbox | Blocking[Sandbox], harnesses: Iterable[Adapter], *, sandbox_config: SandboxConfigLike = None
) -> PreparedSandbox:
    """Install one or more adapters in a sandbox of your own. What it has already is not installed again.

    Args:
        sandbox: A running sandbox, which is left running.
        harnesses: The adapters. Of two with one `harness_id`, the last is used.
        sandbox_config: Its `on_bootstrap` runs after the installation.

    Raises:
        SettingsError: There is no adapter, or `sandbox_config` cannot be used.
        SandboxError: The installation fails.
    """
    config = read_config(sandbox_config)
    target: Sandbox = as_async(sandbox)
    adapters = {adapter.harness_id: adapter for adapter in harnesses}
    if not adapters:
        raise SettingsError("prepare_sandbox_for_harness needs at least one harness")
    identities: dict[str, str] = {}
    skipped: list[str] = []
    for harness_id in sorted(adapters, key=collation_key):
        if recipe := adapters[harness_id].recipe():
            await apply_recipe(target, recipe)
            identities[harness_id] = recipe.identity
        else:
            skipped.append(harness_id)
    await _run_bootstrap_hook(target, config)
    if not identities and not config.on_bootstrap:
        return PreparedSandbox(None, identities, skipped)
    hashed = [_IDENTITY_VERSION, config.work_dir, config.bootstrap_hash]
    for harness_id, recipe_identity in identities.items():
        hashed += [harness_id, recipe_identity]
    return PreparedSandbox(identity_of(hashed), identities, skipped)


async def _run_bootstrap_hook(sandbox: Sandbox, config: SandboxConfig) -> None:
    hook = config.on_bootstrap
    if hook is None:
        return

    async def run() -> None:
        work_dir = posixpath.normpath(posixpath.join(await sandbox.default_directory(), config.work_dir or "."))
        await _make_directory(sandbox, work_dir)
        await call_back(hook, restricted(sandbox), work_dir)

    # A marker of its own lets the hook run once in a sandbox that has no template (AX-08).
    markers = f".harness-bootstrap/.hook-{identity_of([config.work_dir])}"
    await run_once(sandbox, markers, identity_of([config.bootstrap_hash]), run)


async def _make_directory(sandbox: Sandbox, path: str) -> None:
    done = await sandbox.run(f"mkdir -p -- {shlex.quote(path)}")
    if done.exit_code:
        raise SandboxError(f"Cannot create the work directory {path}: {done.stderr.strip()}")
