"""Skills, and keeping a sandbox's copy of them up to date."""

import hashlib
import posixpath
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from harness._util import codec
from harness._util.models import Settings, WireModel, validating
from harness.errors import SandboxError, SettingsError
from harness.sandbox import bootstrap
from harness.sandbox.contract import Sandbox

MANIFEST = ".ai-sdk-harness-skills.json"

# What YAML reads back as the same string without quotes.
_PLAIN_YAML = re.compile(r"(?!(?i:true|false|null|yes|no|on|off)$)[A-Za-z][\w ,.;()/'-]*(?<! )")
# JSON leaves these as they are, but YAML folds or refuses them.
_YAML_ESCAPES = {code: f"\\u{code:04x}" for code in (*range(0x7F, 0xA0), 0x2028, 0x2029, 0xFFFE, 0xFFFF)}


def _directory_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9._-]+", name) or name in (".", ".."):
        raise ValueError(f"{name!r} is not a skill name; use letters, digits, '.', '_' and '-'")
    return name


SkillName = Annotated[str, AfterValidator(_directory_name)]


class SkillFile(Settings):
    """A file that comes with a skill.

    Attributes:
        path: Its path inside the skill's directory.
        content: Its text.
    """

    path: str
    content: str


class Skill(Settings):
    """Instructions that an agent loads when it needs them. They become a `SKILL.md` in the sandbox.

    Attributes:
        name: The skill's name, and its directory's: letters, digits, `.`, `_` and `-`.
        description: What it is for. The agent decides by this whether to load it.
        content: The instructions, in Markdown.
        files: Other files that the instructions refer to.
    """

    name: SkillName
    description: str
    content: str
    files: list[SkillFile] | None = None


class _Entry(WireModel):
    name: SkillName
    hash: str = Field(pattern="^[0-9a-f]{64}$")


class _Manifest(WireModel):
    version: Literal[1]
    state: Literal["complete", "pending"]
    skills: list[_Entry]


async def sync_skills(
    sandbox: Sandbox,
    root: str,
    skills: Sequence[Skill],
    *,
    previous: Sequence[Skill] | None = None,
    name_pattern: str = ".+",
    strip_leading_slashes: bool = False,
) -> bool:
    """Make the directory `root` hold `skills`, and say whether anything changed.

    `previous` is what the caller knows `root` to hold. If it equals `skills`, the sandbox is not asked.
    """
    if previous is not None and list(previous) == list(skills):
        return False
    wanted: dict[str, dict[str, str]] = {}
    for skill in sorted(skills, key=lambda skill: bootstrap.collation_key(skill.name)):
        if not re.fullmatch(name_pattern, skill.name):
            raise SettingsError(f"The skill name {skill.name!r} must match {name_pattern}")
        if skill.name in wanted:
            raise SettingsError(f"Two skills are named {skill.name!r}")
        wanted[skill.name] = _files_of(skill, strip_leading_slashes)
    hashes = {name: _hash(files) for name, files in wanted.items()}

    owned = await _read_manifest(sandbox, root)
    listed = {entry.name: entry.hash for entry in owned.skills}
    if owned.state == "complete" and listed == hashes:
        return False
    intact = listed if owned.state == "complete" else {}
    await _refuse_foreign_directories(sandbox, root, [name for name in wanted if name not in listed])
    stale = [name for name in listed | hashes if name not in hashes or intact.get(name) != hashes[name]]
    await _write_manifest(sandbox, root, "pending", listed | hashes, then_remove=stale)
    for name in stale:
        for path, content in wanted.get(name, {}).items():
            await sandbox.write_text(posixpath.join(root, name, path), content)
    await _write_manifest(sandbox, root, "complete", hashes)
    return True


def _files_of(skill: Skill, strip_leading_slashes: bool) -> dict[str, str]:
    description = skill.description
    if not _PLAIN_YAML.fullmatch(description):
        description = codec.dumps_text(description).translate(_YAML_ESCAPES)
    files = {"SKILL.md": f"---\nname: {skill.name}\ndescription: {description}\n---\n\n{skill.content}"}
    for file in skill.files or ():
        given = file.path.lstrip("/") if strip_leading_slashes else file.path
        path = posixpath.normpath(given)
        if path == "." or ".." in given.split("/") or re.search(r"^/|/$|[\\\0]", given):
            raise SettingsError(f"Skill {skill.name!r}: {file.path!r} is not the path of a file inside the skill")
        if path in files or path.upper() == "SKILL.MD":
            raise SettingsError(f"Skill {skill.name!r}: {file.path!r} would replace another of its files")
        files[path] = file.content
    return files


def _hash(files: Mapping[str, str]) -> str:
    digest = hashlib.sha256()
    for path in sorted(files, key=bootstrap.collation_key):
        for data in (path.encode(), files[path].encode()):
            digest.update(b"%d:%s" % (len(data), data))
    return digest.hexdigest()


async def _read_manifest(sandbox: Sandbox, root: str) -> _Manifest:
    path = posixpath.join(root, MANIFEST)
    data = await sandbox.read_bytes(path)
    if data is None:
        return _Manifest(version=1, state="complete", skills=[])
    with validating(f"The skills manifest {path} cannot be read", SandboxError):
        return _Manifest.model_validate_json(data)


async def _refuse_foreign_directories(sandbox: Sandbox, root: str, names: Sequence[str]) -> None:
    if names:
        found = await _run(sandbox, f'for d in {_paths(root, names)}; do if [ -e "$d" ]; then echo "$d"; fi; done')
        if found:
            raise SandboxError(f"Cannot write a skill to {found.splitlines()[0]}: it exists and is not the harness's")


async def _write_manifest(
    sandbox: Sandbox, root: str, state: str, hashes: Mapping[str, str], then_remove: Sequence[str] = ()
) -> None:
    entries = [{"name": name, "hash": hashes[name]} for name in sorted(hashes, key=bootstrap.collation_key)]
    draft = f"{MANIFEST}.tmp"
    await sandbox.write_bytes(
        posixpath.join(root, draft), codec.dumps({"version": 1, "state": state, "skills": entries})
    )
    await _run(sandbox, f"mv -f -- {_paths(root, [draft, MANIFEST])} && rm -rf -- {_paths(root, then_remove)}")


def _paths(root: str, names: Iterable[str]) -> str:
    return shlex.join(posixpath.join(root, name) for name in names)


async def _run(sandbox: Sandbox, command: str) -> str:
    done = await sandbox.run(command)
    if done.exit_code:
        raise SandboxError(f"Cannot update the skills: `{command}` exited with {done.exit_code}: {done.stderr.strip()}")
    return done.stdout
