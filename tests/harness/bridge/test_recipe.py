import asyncio
import os
import signal
from base64 import urlsafe_b64encode
from hashlib import sha256
from importlib.metadata import distributions
from pathlib import Path

import psutil
import pytest

from harness._util import codec
from harness.bridge.host.fork_server import start_fork_server
from harness.bridge.recipe import bridge_recipe, launcher
from harness.errors import BootstrapError
from harness.sandbox.bootstrap import Recipe, apply_recipe, collation_key
from mock_sandbox import LocalSandbox
from tests.support import scripted_bridge

DEMO = ".harness-bootstrap/demo"


@pytest.fixture
async def box():
    async with LocalSandbox(engine="process").create_session() as sandbox:
        yield sandbox


def recipe(*commands):
    return Recipe("demo", DEMO, {f"{DEMO}/b.txt": "B", f"{DEMO}/a.txt": "A"}, commands)


def test_the_identity_is_upstreams():
    assert recipe("true").identity == "d2760e5d1dcdbd87"


def test_paths_sort_as_in_javascript():
    ordered = ["_a", "-a", ".a", "/a", "1", "a", "A", "a.md", "Ab", "SKILL.md"]
    assert sorted(ordered, key=collation_key, reverse=True) == ordered[::-1]


async def test_a_recipe_runs_once_however_many_race(box):
    await asyncio.gather(*(apply_recipe(box, recipe("cat a.txt b.txt >> runs")) for _ in range(4)))
    assert await box.read_text(f"{DEMO}/runs") == "AB"


async def test_going_back_to_an_older_recipe_applies_it_again(box):
    for word in ("old", "new", "old"):
        await apply_recipe(box, recipe(f"echo {word} > which"))
    assert await box.read_text(f"{DEMO}/which") == "old\n"


async def test_an_upgrade_does_not_write_through_to_a_shared_template(box):
    await box.run(f"mkdir -p {DEMO} template && ln -s $PWD/template {DEMO}/lib")
    await apply_recipe(box, recipe("mkdir -p lib && touch lib/new"))
    assert (await box.run("ls template")).stdout == ""


async def test_a_failed_recipe_shows_command_and_output_and_is_tried_again(box):
    fussy = recipe("cat wanted")
    with pytest.raises(BootstrapError, match=r"`cat wanted` exited with code 1:\n.*No such file"):
        await apply_recipe(box, fussy)
    await box.write_text(f"{DEMO}/wanted", "")
    await apply_recipe(box, fussy)
    assert await box.read_text(f"{DEMO}/.bootstrap-{fussy.identity}.ok") == ""


async def test_a_lock_whose_holder_died_is_taken(box):
    await box.run(f"mkdir -p {DEMO} && ln -s $$ {DEMO}/.bootstrap.lock")
    await apply_recipe(box, recipe("touch done"))
    assert await box.read_text(f"{DEMO}/done") == ""


async def test_an_installed_bridge_forks_from_its_standby_and_dies_with_its_stand_in():
    source = Path(scripted_bridge.__file__).read_text()
    installed = bridge_recipe("demo", "demo", modules=[], files={"src/demo.py": source})
    provider = LocalSandbox(engine="process")
    async with provider.create_session(
        identity=installed.identity, on_first_create=lambda box: apply_recipe(box, installed)
    ) as box:
        standby = await start_fork_server(box, "demo")

        async def launch():
            command = f"exec {launcher(box.default_working_directory, 'demo')} --bridge-state-dir state"
            process = await box.spawn(command, env={"BRIDGE_CHANNEL_TOKEN": "token"})
            assert b"bridge-ready" in await anext(process.stdout)
            return process, psutil.Process(codec.loads(await box.read_bytes("state/bridge-meta.json"))["pid"])

        stand_in, bridge = await launch()
        assert bridge.ppid() == standby.pid
        os.kill(bridge.pid, signal.SIGKILL)
        assert await stand_in.wait() == 137

        stand_in, bridge = await launch()
        await stand_in.kill()
        await asyncio.to_thread(bridge.wait, 60)

        await standby.kill()
        await standby.wait()
        stand_in, bridge = await launch()
        assert bridge.pid == stand_in.pid


async def test_what_is_installed_is_exactly_what_is_pinned_and_is_not_edited():
    source = Path(scripted_bridge.__file__).read_text()
    installed = bridge_recipe("demo", "demo", modules=[], files={"src/demo.py": source})
    async with LocalSandbox(engine="process").create_session(
        identity=installed.identity, on_first_create=lambda box: apply_recipe(box, installed)
    ) as box:
        packages = list(distributions(path=[f"{box.default_working_directory}/{DEMO}/lib"]))
        found = {f"{package.name.replace('_', '-')}=={package.version}" for package in packages}
        assert found == set(installed.files[f"{DEMO}/requirements.txt"].split())
        files = [file for package in packages for file in package.files if file.hash]
        assert len(files) > 50
        assert [str(file) for file in files if wheel_hash(file.read_binary()) != file.hash.value] == []


def wheel_hash(content):
    return urlsafe_b64encode(sha256(content).digest()).decode().rstrip("=")
