"""The places that a session uses outside its work directory, and the files that the host keeps there."""

import hashlib
import posixpath
import shlex
from collections.abc import Sequence
from typing import Literal, Self

from harness._util.models import WireModel, validating
from harness.adapter import StartOptions
from harness.adapters.acp.settings import AcpSettings, HomeFile
from harness.bridge.recipe import bootstrap_dir
from harness.errors import SandboxError, SettingsError
from harness.terminal import printable


class _AppliedInstructions(WireModel):
    """What it takes to remove instructions from a file again."""

    version: Literal[1]
    original_content: str | None = None
    instructions: str
    applied_content: str

    def removed_from(self, content: str | None) -> str | None:
        """The file without the instructions, keeping what was edited since. None stands for no file."""
        if content == self.applied_content:
            return self.original_content
        if content is None or self.instructions not in content:
            return content
        start, _, end = content.rpartition(self.instructions)
        return start.removesuffix("\n") + end.removeprefix("\n")


class AgentHome:
    """The agent's home and the session's other places. Raises `SettingsError` if one lies in the work directory."""

    def __init__(self, settings: AcpSettings, options: StartOptions, default_directory: str, user_home: str) -> None:
        self._sandbox = options.sandbox
        self._is_private = settings.source.type == "install-command"
        self.implementation = posixpath.join(default_directory, bootstrap_dir(settings.harness_id), "implementation")
        self._path = f"{self.implementation}/home" if self._is_private else user_home
        session = hashlib.sha256(options.session_id.encode()).hexdigest()
        self.state = posixpath.join(user_home, ".ai-sdk/harness-acp", settings.harness_id, session, "bridge")
        self.skills = posixpath.join(self._path, settings.skills_directory)
        for subject, path in (("bridge's state", self.state), ("skills", self.skills)):
            if f"{path}/".startswith(f"{options.work_dir.rstrip('/')}/"):
                raise SettingsError(f"The {subject} directory {path} must lie outside the work directory")

    @classmethod
    async def find(cls, settings: AcpSettings, options: StartOptions) -> Self:
        """Work the places out from the sandbox's default and home directories."""
        sandbox = options.sandbox
        return cls(settings, options, await sandbox.default_directory(), await sandbox.home_directory())

    async def prepare(self, files: Sequence[HomeFile]) -> None:
        """Make a private home writable, and write `files` with mode 600. Raises `SandboxError`."""
        if self._is_private:
            # A sandbox may link the installation to a template that others share, and the agent writes to its home.
            shared, copy = shlex.quote(self.implementation), shlex.quote(f"{self.implementation}.own")
            await self._run(
                f"if [ -L {shared} ]; then rm -rf {copy} && cp -pPR {shared}/. {copy} && chmod -R u+w {copy}"
                f" && rm {shared} && mv {copy} {shared}; fi"
            )
        contents = {posixpath.join(self._path, file.path): file.content for file in files}
        if contents:
            # The mode is set before there is content, and again in case the sandbox writes by replacing.
            paths = shlex.join(contents)
            directories = shlex.join(map(posixpath.dirname, contents))
            await self._run(f"umask 077 && mkdir -p {directories} && touch {paths} && chmod 600 {paths}")
            for path, content in contents.items():
                await self._sandbox.write_text(path, content)
            await self._run(f"chmod 600 {paths}")

    async def write_instructions(self, relative_path: str, instructions: str | None) -> None:
        """Put instructions after a file's own content, in place of those that were put there before."""
        path = posixpath.join(self._path, relative_path)
        directory, name = posixpath.split(path)
        record_path = f"{directory}/.{name}.ai-sdk-harness-instructions.json"
        original = await self._sandbox.read_text(path)
        record = await self._sandbox.read_bytes(record_path)
        if record is not None:
            with validating(record_path, SandboxError):
                original = _AppliedInstructions.model_validate_json(record).removed_from(original)
        if text := (instructions or "").strip():
            content = f"{original.rstrip()}\n\n{text}\n" if original and original.strip() else f"{text}\n"
            applied = _AppliedInstructions(
                version=1, original_content=original, instructions=text, applied_content=content
            )
            await self._sandbox.write_text(record_path, applied.model_dump_json())
            await self._sandbox.write_text(path, content)
        elif record is not None and original is None:
            await self._run(f"rm -f {shlex.join([record_path, path])}")
        elif record is not None and original is not None:
            await self._sandbox.write_text(path, original)
            await self._run(f"rm -f {shlex.quote(record_path)}")

    async def _run(self, command: str) -> None:
        done = await self._sandbox.run(command)
        if done.exit_code:
            raise SandboxError(f"Cannot prepare the agent's home, {self._path}: {printable(done.stderr.strip())}")
