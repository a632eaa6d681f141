"""Identities, hooks and the prepare functions."""

import asyncio

import pytest

from harness import HarnessAgent, SettingsError, prepare_harness_sandbox_template, prepare_sandbox_for_harness
from harness.sandbox.bootstrap import Recipe
from tests.support.scripted import Folder, Folders, Scripted

DIRECTORY = ".harness-bootstrap/demo"


def demo():
    adapter = Scripted(
        recipe=Recipe("demo", DIRECTORY, {f"{DIRECTORY}/a.txt": "A", f"{DIRECTORY}/b.txt": "B"}, ["true"])
    )
    adapter.harness_id = "demo"
    return adapter


@pytest.mark.parametrize(
    ("config", "identity"),
    [
        (None, "d2760e5d1dcdbd87"),
        ({"on_bootstrap": lambda *_: None, "bootstrap_hash": "v1", "work_dir": "./repo"}, "fcaa37f7f46a99cd"),
    ],
)
async def test_templates_have_upstreams_identities(tmp_path, config, identity):
    provider, adapter = Folders(tmp_path), demo()
    await prepare_harness_sandbox_template(harness=adapter, sandbox_provider=provider, sandbox_config=config)
    assert provider.boxes[None].journal[-1] == "destroy"
    async with HarnessAgent(harness=adapter, sandbox=provider, sandbox_config=config).create_session(session_id="s"):
        pass
    assert provider.requests == [
        {"session_id": None, "identity": identity, "on_standby": adapter.stand_by},
        {"session_id": "s", "identity": identity, "on_standby": adapter.stand_by},
    ]
    # Once the template is there, the only command is the one that makes the work directory.
    assert [entry[0] for entry in provider.boxes["s"].journal[:-1] if entry[0] != "read"] == ["spawn"]


async def test_there_is_no_template_without_a_recipe_or_hook(tmp_path):
    provider = Folders(tmp_path)
    await prepare_harness_sandbox_template(harness=Scripted(), sandbox_provider=provider)
    assert provider.requests == []


async def test_a_sandbox_of_the_callers_is_prepared_for_several_harnesses(tmp_path):
    prepared = await prepare_sandbox_for_harness(Folder(tmp_path), [Scripted(), demo()])
    assert (prepared.identity, prepared.skipped_harness_ids) == ("6e45ccf40ba30aa8", ["scripted"])
    assert prepared.recipe_identities == {"demo": "d2760e5d1dcdbd87"}
    assert (tmp_path / DIRECTORY / "a.txt").read_text() == "A"
    assert (await prepare_sandbox_for_harness(Folder(tmp_path), [Scripted()])).identity is None
    with pytest.raises(SettingsError, match="at least one"):
        await prepare_sandbox_for_harness(Folder(tmp_path), [])


async def test_the_bootstrap_hook_runs_once_for_each_hash_and_the_session_hook_every_time(tmp_path):
    box, calls = Folder(tmp_path), []

    async def on_bootstrap(sandbox, work_dir):
        calls.append(("bootstrap", work_dir, await sandbox.read_text(f"{DIRECTORY}/a.txt"), hasattr(sandbox, "stop")))

    async def visit(version):
        config = {
            "work_dir": "repo",
            "on_bootstrap": on_bootstrap,
            "bootstrap_hash": version,
            "on_session": lambda sandbox, work_dir: calls.append(("session", work_dir)),
        }
        async with HarnessAgent(harness=demo(), sandbox_config=config).create_session(sandbox_session=box):
            pass

    await asyncio.gather(visit("v1"), visit("v1"))
    await visit("v2")
    bootstrap, session = ("bootstrap", f"{tmp_path}/repo", "A", False), ("session", f"{tmp_path}/repo")
    assert calls == [bootstrap, session, session, bootstrap, session]


@pytest.mark.parametrize(("names", "installed"), [("a.txt", "A"), ("a.txt c.txt", "new")])
async def test_a_resume_keeps_the_installed_version_of_a_recipe_unless_its_layout_differs(tmp_path, names, installed):
    box, newer = Folder(tmp_path), demo()
    newer._recipe = Recipe("demo", DIRECTORY, {f"{DIRECTORY}/{name}": "new" for name in names.split()}, [])
    state = await (await HarnessAgent(harness=demo()).create_session(sandbox_session=box, session_id="s")).stop()
    for resume_from, expected in ((state, installed), (None, "new")):
        async with HarnessAgent(harness=newer).create_session(
            sandbox_session=box, session_id="s", resume_from=resume_from
        ):
            assert await box.read_text(f"{DIRECTORY}/a.txt") == expected
