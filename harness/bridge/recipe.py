"""The recipe that puts a bridge into a sandbox: our own source, and requirements that uv installs beside it."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path

from harness.sandbox.bootstrap import Recipe

_HERE = Path(__file__).parent
_ROOT = _HERE.parents[1]
_SHARED_MODULES = (
    "harness._util.codec",
    "harness._util.json_values",
    "harness._util.redaction",
    "harness._util.secret_values",
    "harness._util.transitions",
    "harness.bridge.fork_server",
    "harness.bridge.reaper",
    "harness.bridge.server",
    "harness.bridge.websocket",
    "harness.errors",
    "harness.limits",
    "harness.protocol.attachments",
    "harness.protocol.frames",
)
# What every bridge imports, and all that those packages need in turn.
_SHARED_REQUIREMENTS = ("pydantic-core==2.50.5", "typing-extensions==4.16.0", "websockets==17.4")


def bootstrap_dir(harness_id: str) -> str:
    """Where the bridge of the adapter `harness_id` is installed, from the sandbox's default directory."""
    return f".harness-bootstrap/{harness_id}"


def launcher(default_directory: str, harness_id: str) -> str:
    """The shell command that starts an installed bridge. Flags follow it.

    Args:
        default_directory: The sandbox's default directory.
        harness_id: The adapter whose bridge it is.
    """
    return shlex.join(["sh", f"{default_directory}/{bootstrap_dir(harness_id)}/bridge"])


def bridge_recipe(
    harness_id: str,
    entry_module: str,
    *,
    modules: Sequence[str] = (),
    requirements: Sequence[str] = (),
    files: Mapping[str, str] | None = None,
    commands: Sequence[str] = (),
) -> Recipe:
    """A recipe that installs a bridge written in Python, with the shared runtime and what that needs.

    Args:
        harness_id: The adapter's id, which names the bootstrap directory.
        entry_module: The bridge's module. It has `main(argv)`, and `preload()` if it puts off slow imports.
        modules: The modules and packages of harness-kit that it needs besides `harness.bridge.server`. The packages
            above them are shipped empty.
        requirements: Lines of a requirements file, for uv to install. Pin them, as a template keeps what it got.
        files: More files, by their path from the bootstrap directory. Those under `src/` can be imported.
        commands: Shell commands that run last, in the bootstrap directory, such as to install the agent itself.
    """
    contents = {
        **_sources((*_SHARED_MODULES, *modules)),
        "requirements.txt": "".join(f"{line}\n" for line in (*_SHARED_REQUIREMENTS, *requirements)),
        "bridge": f'here=${{0%/*}}\nexec "$here/python" -I -S "$here/boot.py" {entry_module} "$@"\n',
        **(files or {}),
    }
    directory = bootstrap_dir(harness_id)
    return Recipe(
        harness_id=harness_id,
        bootstrap_dir=directory,
        files={f"{directory}/{name}": content for name, content in contents.items()},
        commands=("sh install.sh", "sh ./bridge --check", *commands),
    )


@cache
def _sources(modules: tuple[str, ...]) -> dict[str, str]:
    sources = {name: (_HERE / name).read_text("utf-8") for name in ("boot.py", "install.sh")}
    for module in modules:
        for file in _files_of(module):
            path = file.relative_to(_ROOT)
            sources[f"src/{path}"] = file.read_text("utf-8")
            for package in path.parents[:-1]:
                sources.setdefault(f"src/{package}/__init__.py", "")
    return sources


def _files_of(module: str) -> Iterable[Path]:
    path = _ROOT.joinpath(*module.split("."))
    return path.rglob("*.py") if path.is_dir() else [path.with_suffix(".py")]
