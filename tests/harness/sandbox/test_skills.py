import json

import pytest
import yaml

from harness import SandboxError, SettingsError, Skill
from harness.sandbox.skills import MANIFEST, sync_skills
from tests.support.scripted import Folder


def skill(name="demo", description="d", content="c", **files):
    return Skill(
        name=name, description=description, content=content, files=[{"path": p, "content": c} for p, c in files.items()]
    )


@pytest.fixture
def box(tmp_path):
    return Folder(tmp_path)


def files_in(root):
    return sorted(str(path.relative_to(root)) for path in root.rglob("*") if path.is_file() and path.name != MANIFEST)


async def test_layout_and_hash_are_upstreams(box, tmp_path):
    assert await sync_skills(box, "my skills", [skill(**{"a.md": "x"})])
    assert (tmp_path / "my skills/demo/SKILL.md").read_text() == "---\nname: demo\ndescription: d\n---\n\nc"
    assert json.loads((tmp_path / "my skills" / MANIFEST).read_text()) == {
        "version": 1,
        "state": "complete",
        "skills": [{"name": "demo", "hash": "456761f93f94267a8dc1653c704db5cca8d87c41600f18437457f907612f5359"}],
    }


async def test_only_what_changed_is_written(box, tmp_path):
    await sync_skills(box, "s", [skill("keep"), skill("change", old="1"), skill("drop")])
    wanted = [skill("keep"), skill("change", new="2"), skill("add")]
    box.journal.clear()
    assert await sync_skills(box, "s", wanted)
    assert files_in(tmp_path / "s") == ["add/SKILL.md", "change/SKILL.md", "change/new", "keep/SKILL.md"]
    assert "keep" not in repr(box.journal)
    box.journal.clear()
    assert not await sync_skills(box, "s", wanted)
    assert not await sync_skills(box, "s", wanted, previous=tuple(wanted))
    assert box.journal == [("read", f"s/{MANIFEST}")]


async def test_an_interrupted_update_is_redone(box, tmp_path):
    await sync_skills(box, "s", [skill("a"), skill("b")])
    manifest = tmp_path / "s" / MANIFEST
    manifest.write_text(manifest.read_text().replace("complete", "pending"))
    (tmp_path / "s/a/SKILL.md").rename(tmp_path / "s/a/torn")
    assert await sync_skills(box, "s", [skill("a")])
    assert files_in(tmp_path / "s") == ["a/SKILL.md"]


async def test_a_directory_of_someone_elses_is_left_alone(box, tmp_path):
    await box.write_text("s/demo/notes", "mine")
    with pytest.raises(SandboxError, match="s/demo: it exists"):
        await sync_skills(box, "s", [skill()])
    assert files_in(tmp_path / "s") == ["demo/notes"]


@pytest.mark.parametrize(
    "manifest",
    [
        "{",
        '{"version": 2, "state": "complete", "skills": []}',
        json.dumps({"version": 1, "state": "pending", "skills": [{"name": "..", "hash": "0" * 64}]}),
    ],
)
async def test_a_malformed_manifest_is_an_error(box, manifest):
    await box.write_text(f"s/{MANIFEST}", manifest)
    with pytest.raises(SandboxError, match="manifest"):
        await sync_skills(box, "s", [])


@pytest.mark.parametrize("path", ["../x", "a/../../x", "/etc/x", "a\\b", "a/", ".", "", "SKILL.md", "./skill.md"])
async def test_a_file_must_be_a_new_one_inside_its_skill(box, path):
    with pytest.raises(SettingsError, match="Skill 'demo'"):
        await sync_skills(box, "s", [skill(**{path: "x"})])
    assert box.journal == []


async def test_an_adapter_may_narrow_names_and_strip_slashes(box, tmp_path):
    for skills in ([skill("Big")], [skill(), skill()]):
        with pytest.raises(SettingsError, match="name"):
            await sync_skills(box, "s", skills, name_pattern="[a-z]+")
    await sync_skills(box, "s", [skill(**{"/docs/a": "x"})], strip_leading_slashes=True)
    assert files_in(tmp_path / "s") == ["demo/SKILL.md", "demo/docs/a"]


@pytest.mark.parametrize(
    "description", ["Use it, often.", "a: b", "x\n---\nname: other", "# no", "true", "1", "", "é\x85\u2028 "]
)
async def test_any_description_reads_back_from_yaml(box, tmp_path, description):
    await sync_skills(box, "s", [skill(description=description)])
    front = (tmp_path / "s/demo/SKILL.md").read_text().split("\n---\n")[0]
    assert yaml.safe_load(front) == {"name": "demo", "description": description}
