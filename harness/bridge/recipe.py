"""The recipe that puts a bridge into a sandbox: our own source, and requirements that uv installs beside it."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path

from harness.sandbox.bootstrap import Recipe

_HERE = Path(__file__).parent
_ROOT = _HERE.parents[1]
_SHARED_MODULES = (
    "harness.errors",
    "harness._util.redaction",
    "harness.limits",
    "harness._util.codec",
    "harness._util.json_values",
    "harness.protocol.frames",
    "harness._util.secret_values",
    "harness.bridge.reaper",
    "harness.bridge.server",
    "harness.bridge.fork_server",
    "harness.bridge.websocket",
)
_SHARED_REQUIREMENTS = ("pydantic-core==2.50.5", "websockets==17.4")


def bootstrap_dir(harness_id: str) -> str:
    return f".harness-bootstrap/{harness_id}"


def launcher(default_directory: str, harness_id: str) -> str:
    """The shell command that starts the installed bridge. Flags follow it."""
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
    """`entry_module` has `main(argv)`, and `preload()` if it puts off slow imports.

    `modules` names the modules and packages of ours that it needs; the packages above them are shipped empty.
    `files`, relative to the bootstrap directory, and `commands` install the agent itself.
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
    for path in (path.relative_to(_ROOT) for module in modules for path in _files_of(module)):
        sources[f"src/{path}"] = (_ROOT / path).read_text("utf-8")
        for package in path.parents[:-1]:
            sources.setdefault(f"src/{package}/__init__.py", "")
    return sources


def _files_of(module: str) -> Iterator[Path]:
    path = _ROOT.joinpath(*module.split("."))
    yield from path.rglob("*.py") if path.is_dir() else [path.with_suffix(".py")]
