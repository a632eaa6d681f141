"""Where an agent comes from, and the recipe that installs it beside the bridge."""

import re
import shlex
from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator, Field

from harness._util.codec import dumps_text
from harness._util.models import Settings
from harness.bridge.recipe import bootstrap_dir, bridge_recipe
from harness.sandbox.bootstrap import Recipe

_NUMBER = r"(0|[1-9]\d*)"
_LABELS = r"[0-9A-Za-z-]+(\.[0-9A-Za-z-]+)*"


def matching(pattern: str, description: str) -> AfterValidator:
    """A check whose error says in words what is wanted."""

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
Requirement = Annotated[str, matching(r"[A-Za-z0-9][^\r\n]*", "a requirement, such as `name<2`")]


class _Source(Settings):
    bin_directory: ClassVar[str]

    def files(self, executable: str) -> dict[str, str]:
        """What goes into `implementation/`."""
        raise NotImplementedError

    def command(self) -> str:
        """What installs it, run in the bootstrap directory."""
        raise NotImplementedError


class NpmSimple(_Source):
    bin_directory = "node_modules/.bin"
    type: Literal["npm-simple"] = "npm-simple"
    package_name: NpmName
    package_version: Semver | None = None

    def files(self, executable: str) -> dict[str, str]:
        manifest = {"name": "harness-acp-implementation", "version": "0.0.0", "private": True, "type": "module"}
        dependencies = {self.package_name: self.package_version or "latest"}
        return {"package.json": dumps_text(manifest | {"dependencies": dependencies})}

    def command(self) -> str:
        # npm comes with Node and, unlike pnpm, runs the install scripts that some agents need.
        return "npm install --prefix implementation --omit=dev --no-audit --no-fund --cache .npm && rm -rf .npm"


class NpmLocked(_Source):
    bin_directory = "node_modules/.bin"
    type: Literal["npm-locked"] = "npm-locked"
    package_json: Text = Field(repr=False)
    pnpm_lock_yaml: Text = Field(repr=False)
    pnpm_workspace_yaml: Text | None = Field(default=None, repr=False)

    def files(self, executable: str) -> dict[str, str]:
        files = {"package.json": self.package_json, "pnpm-lock.yaml": self.pnpm_lock_yaml}
        return files | {"pnpm-workspace.yaml": self.pnpm_workspace_yaml} if self.pnpm_workspace_yaml else files

    def command(self) -> str:
        return (
            "$(command -v pnpm || echo npx --yes --cache .npm pnpm@10) --dir implementation install"
            " --frozen-lockfile --prod --store-dir ../.pnpm-store && rm -rf .npm .pnpm-store"
        )


class InstallCommand(_Source):
    bin_directory = "home/.local/bin"
    type: Literal["install-command"] = "install-command"
    script: Text = Field(alias="command", repr=False)

    def files(self, executable: str) -> dict[str, str]:
        setting_up = 'cd "$(dirname "$0")"\nexport HOME="$PWD/home"\nexport PATH="$HOME/.local/bin:$PATH"'
        return {"install.sh": f'set -euo pipefail\n{setting_up}\nmkdir -p "$HOME/.local/bin"\n\n{self.script}\n'}

    def command(self) -> str:
        return "bash implementation/install.sh"


class PythonPackage(_Source):
    bin_directory = "venv/bin"
    type: Literal["python-package"] = "python-package"
    package_name: PythonName
    package_version: PythonVersion | None = None
    requirements: list[Requirement] | None = None
    """More packages, or limits on the versions of dependencies."""

    def files(self, executable: str) -> dict[str, str]:
        package = f"{self.package_name}=={self.package_version}" if self.package_version else self.package_name
        return {"requirements.txt": "".join(f"{line}\n" for line in (package, *(self.requirements or ())))}

    def command(self) -> str:
        return (
            'export PATH="$PATH:$PWD/.uv/bin"'
            ' && uv venv --quiet --no-project --clear --relocatable --python "$(readlink python)" implementation/venv'
            " && uv pip install --quiet --compile-bytecode --python implementation/venv"
            " --requirements implementation/requirements.txt"
        )


class Preinstalled(_Source):
    bin_directory = "bin"
    type: Literal["preinstalled"] = "preinstalled"

    def files(self, executable: str) -> dict[str, str]:
        # A bridge knows only paths under `implementation/`.
        return {f"bin/{executable}": f'#!/bin/sh\nexec {executable} "$@"\n'}

    def command(self) -> str:
        return "chmod +x implementation/bin/*"


Source = Annotated[NpmSimple | NpmLocked | InstallCommand | PythonPackage | Preinstalled, Field(discriminator="type")]


def acp_recipe(
    harness_id: str, source: Source, executable: str, args: Sequence[str], bridge_command: str | None
) -> Recipe:
    """With another bridge's command, only the agent is installed."""
    path = f"{source.bin_directory}/{executable}"
    # No bridge reads `envKeys`. Left empty, it lets runs that differ only in their variables share a template.
    descriptor = {"executablePath": path, "privateHome": source.type == "install-command", "args": args, "envKeys": []}
    files = source.files(executable) | {"implementation.json": dumps_text(descriptor)}
    complaint = shlex.quote(f"The installation has no executable {path}. It has:")
    check = (
        f"test -x implementation/{path} || {{ echo {complaint}; ls implementation/{source.bin_directory}; exit 1; }}"
    )
    files = {f"implementation/{name}": content for name, content in files.items()}
    commands = [source.command(), check]
    if bridge_command and source.type != "python-package":  # which needs the Python and uv that come with ours
        directory = bootstrap_dir(harness_id)
        return Recipe(harness_id, directory, {f"{directory}/{name}": text for name, text in files.items()}, commands)
    modules = ["harness.adapters.acp.bridge", "harness.protocol.jsonrpc", "harness.terminal"]
    return bridge_recipe(harness_id, f"{modules[0]}.main", modules=modules, files=files, commands=commands)
