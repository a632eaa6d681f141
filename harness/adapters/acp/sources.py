"""Where an agent comes from: for each kind of source, the files and the command that install it."""

import re
import shlex
from abc import abstractmethod
from pathlib import Path
from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator, Field
from typing_extensions import override

from harness._util.codec import dumps_text
from harness._util.models import Settings
from harness.adapters.acp.locks import bundled_lock

_PNPM = "pnpm@10.34.11"  # for a sandbox that has none. It has no dependencies.
_PYTHON_INSTALLER = Path(__file__).with_name("install_python_package.sh")
_NUMBER = r"(0|[1-9]\d*)"
_LABELS = r"[0-9A-Za-z-]+(\.[0-9A-Za-z-]+)*"


def matching(pattern: str, description: str) -> AfterValidator:
    """A check that a whole string matches `pattern`. Its error is "must be" and then `description`."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII | re.DOTALL):
            raise ValueError(f"must be {description}")
        return text

    return AfterValidator(check)


Text = Annotated[str, matching(r"\s*\S.*", "more than blank")]
NpmName = Annotated[str, matching(r"(@[a-z0-9][a-z0-9._-]*/)?[a-z0-9][a-z0-9._-]*", "a lower-case npm package name")]
Semver = Annotated[
    str, matching(rf"{_NUMBER}\.{_NUMBER}\.{_NUMBER}(-{_LABELS})?(\+{_LABELS})?", "an exact version, such as 1.2.3")
]
PythonName = Annotated[str, matching(r"[A-Za-z0-9][\w.-]*(\[[\w,.-]+\])?", "a package name, with extras if any")]
PythonVersion = Annotated[str, matching(r"\d[\w.!+]*", "an exact version, such as 1.2.3")]
AbsolutePath = Annotated[str, matching(r"/.*", "an absolute path")]
RequirementLine = Annotated[str, matching(r"[A-Za-z0-9][^\r\n]*", "a requirement, such as `name<2`")]


class _BaseSource(Settings):
    bin_directory: ClassVar[str]
    """Where the executable ends up, under `implementation/`."""

    @abstractmethod
    def files(self, executable: str) -> dict[str, str]:
        """The files to put into `implementation/`, by name."""

    @abstractmethod
    def command(self) -> str:
        """The shell command that installs the agent from those files. It runs in the bootstrap directory."""


class _Package(_BaseSource):
    """A source that names a package and leaves its dependencies to a package manager, or to a bundled lock."""

    manifest_name: ClassVar[str]

    @abstractmethod
    def manifest(self) -> str:
        """The text of the file that tells the package manager what to install."""

    @override
    def files(self, executable: str) -> dict[str, str]:
        return {self.manifest_name: self.manifest()} | self._lock()

    def _lock(self) -> dict[str, str]:
        return bundled_lock(self.manifest_name, self.manifest())


class NpmSimple(_Package):
    """An npm package, at an exact version or else the latest."""

    bin_directory = "node_modules/.bin"
    manifest_name = "package.json"
    type: Literal["npm-simple"] = "npm-simple"
    package_name: NpmName
    package_version: Semver | None = None

    @override
    def manifest(self) -> str:
        project = {"name": "harness-acp-implementation", "version": "0.0.0", "private": True, "type": "module"}
        dependencies = {self.package_name: self.package_version or "latest"}
        return dumps_text(project | {"dependencies": dependencies}) + "\n"

    @override
    def command(self) -> str:
        # npm comes with Node and, unlike pnpm, runs the install scripts that some agents need.
        verb = "ci" if self._lock() else "install"
        return f"npm {verb} --prefix implementation --omit=dev --no-audit --no-fund --cache .npm && rm -rf .npm"


class NpmLocked(_BaseSource):
    """A pnpm project with a lock of its own, given as the texts of its files."""

    bin_directory = "node_modules/.bin"
    type: Literal["npm-locked"] = "npm-locked"
    package_json: Text = Field(repr=False)
    pnpm_lock_yaml: Text = Field(repr=False)
    pnpm_workspace_yaml: Text | None = Field(default=None, repr=False)

    @override
    def files(self, executable: str) -> dict[str, str]:
        files = {"package.json": self.package_json, "pnpm-lock.yaml": self.pnpm_lock_yaml}
        if self.pnpm_workspace_yaml:
            files["pnpm-workspace.yaml"] = self.pnpm_workspace_yaml
        return files

    @override
    def command(self) -> str:
        return (
            f"$(command -v pnpm || echo npx --yes --cache .npm {_PNPM}) --dir implementation install"
            " --frozen-lockfile --prod --store-dir ../.pnpm-store && rm -rf .npm .pnpm-store"
        )


class InstallCommand(_BaseSource):
    """A bash script that puts the executable in `~/.local/bin`. It and the agent get a home of their own."""

    bin_directory = "home/.local/bin"
    type: Literal["install-command"] = "install-command"
    script: Text = Field(alias="command", repr=False)

    @override
    def files(self, executable: str) -> dict[str, str]:
        setting_up = 'cd "$(dirname "$0")"\nexport HOME="$PWD/home"\nexport PATH="$HOME/.local/bin:$PATH"'
        return {"install.sh": f'set -euo pipefail\n{setting_up}\nmkdir -p "$HOME/.local/bin"\n\n{self.script}\n'}

    @override
    def command(self) -> str:
        return "bash implementation/install.sh"


class PythonPackage(_Package):
    """A Python package, at an exact version or else the latest, in a virtual environment of its own."""

    bin_directory = "venv/bin"
    manifest_name = "requirements.txt"
    type: Literal["python-package"] = "python-package"
    package_name: PythonName
    package_version: PythonVersion | None = None
    requirements: list[RequirementLine] | None = None
    """More packages, or limits on the versions of dependencies."""

    @override
    def manifest(self) -> str:
        package = f"{self.package_name}=={self.package_version}" if self.package_version else self.package_name
        return "".join(f"{line}\n" for line in (package, *(self.requirements or ())))

    @override
    def files(self, executable: str) -> dict[str, str]:
        return super().files(executable) | {"install.sh": _PYTHON_INSTALLER.read_text("utf-8")}

    @override
    def command(self) -> str:
        constraints = " --constraints implementation/constraints.txt" if self._lock() else ""
        return f"sh implementation/install.sh{constraints}"


class Preinstalled(_BaseSource):
    """An executable that is on the sandbox's `PATH` already."""

    bin_directory = "bin"
    type: Literal["preinstalled"] = "preinstalled"

    @override
    def files(self, executable: str) -> dict[str, str]:
        # A bridge knows only paths under `implementation/`.
        return {f"bin/{executable}": f'#!/bin/sh\nexec {executable} "$@"\n'}

    @override
    def command(self) -> str:
        return "chmod +x implementation/bin/*"


class HostProgram(_BaseSource):
    """A program on this machine, which a local sandbox shows through read-only mounts."""

    bin_directory = "bin"
    type: Literal["host"] = "host"
    program: AbsolutePath
    mounts: list[AbsolutePath] = Field(default_factory=list)
    """What it needs besides the system's folders."""
    path: list[AbsolutePath] = Field(default_factory=list)
    """Folders for the front of `PATH`."""
    directory: AbsolutePath | None = None
    """Where to start it, for a command such as `python -m agent`, which finds its code there."""

    @override
    def files(self, executable: str) -> dict[str, str]:
        program = shlex.quote(self.program)
        remedy = f"Use LocalSandbox(engine='bubblewrap', mounts={self.mounts}), or a source that installs the agent."
        complaint = shlex.quote(f"The sandbox does not show {self.program}. {remedy}")
        lines = ["#!/bin/sh", f"test -x {program} || {{ printf '%s\\n' {complaint} >&2; exit 127; }}"]
        if self.directory:
            lines.append(f"cd {shlex.quote(self.directory)} || exit")
        front = "".join(f"{shlex.quote(folder)}:" for folder in self.path)
        lines.append(f'PATH={front}"$PATH" exec {program} "$@"\n')
        return {f"bin/{executable}": "\n".join(lines)}

    @override
    def command(self) -> str:
        return "chmod +x implementation/bin/*"


AgentSource = Annotated[
    NpmSimple | NpmLocked | InstallCommand | PythonPackage | Preinstalled | HostProgram, Field(discriminator="type")
]
