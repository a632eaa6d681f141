import hashlib
import json
import os

import pytest

from harness.errors import SandboxError
from mock_sandbox import LocalSandbox
from mock_sandbox.engines import docker_client, docker_image, docker_names
from mock_sandbox.engines.docker import DockerEngine
from mock_sandbox.engines.docker_snapshots import STACKED_SNAPSHOTS
from mock_sandbox.settings import LaunchOptions, Spec
from mock_sandbox.state import SandboxRecord, Snapshot
from mock_sandbox.supervisor.snapshots import remove_snapshot, save_snapshot
from tests.support.contract import first_line, has_ended
from tests.support.engines import eventually, unique
from tests.support.programs import containers_of


async def test_the_default_container_is_closed_and_limited(info, own_home):
    async with LocalSandbox(engine="docker").create_session() as box:
        (container,) = containers_of(own_home)
        settings = container["HostConfig"]
        assert (settings["NetworkMode"], settings["LogConfig"]["Type"]) == ("none", "none")
        assert settings["Memory"] == (0 if "memory_mb" in info.unenforced else 4096 * 2**20)
        assert (settings["PidsLimit"] or 0) == (0 if "processes" in info.unenforced else 4096)
        assert not settings["Privileged"] and not container["Mounts"]
        done = await box.run(
            "for tool in python3 uv node pnpm git curl rg; do $tool --version >/dev/null || exit; done"
        )
        assert done.exit_code == 0, done.stderr
    assert not containers_of(own_home)


async def test_sudo_is_there_on_request_and_its_commands_can_be_killed(api):
    async with LocalSandbox(engine="docker", sudo=True).create_session() as box:
        done = await box.run("whoami; sudo whoami; sudo useradd other")
        assert (done.stdout, done.stderr) == ("sandbox\nroot\n", "")
        process = await box.spawn('sleep 300 & echo "$(whoami) $HOME $X $!"; wait', user="root", env={"X": "kept"})
        *facts, child = (await first_line(process)).split()
        assert facts == ["root", "/root", "kept"]
        await process.kill()
        assert await process.wait() == 137
        assert await eventually(lambda: has_ended(box, f"{child} || test -e /proc/{child}"))


async def test_a_user_image_keeps_its_environment_and_a_rebuilt_one_gets_a_new_template(api, identity):
    async with LocalSandbox(engine="docker").create_session():
        base = docker_image.default_tag(os.environ.get("HARNESS_BASE_IMAGE"))

    async def fill(box):
        await box.run("echo $FLAVOUR >flavour")

    container, images = api.create_container(base, "true", network_disabled=True), []
    try:
        for flavour in ("old", "new"):
            api.commit(container, identity, changes=f"ENV FLAVOUR={flavour}")
            images.append(docker_image.image_id(api, identity))
            provider = LocalSandbox(engine="docker", image=identity)
            async with provider.create_session(identity=identity, on_first_create=fill) as box:
                assert await box.read_text("flavour") == f"{flavour}\n"
    finally:
        api.remove_container(container)
        for snapshot in [saved for saved in Snapshot.all() if saved.identity == identity]:
            await LocalSandbox.delete_snapshot(snapshot.name)
        for image in images:
            if docker_image.image_id(api, image):
                api.remove_image(image)


async def test_a_template_whose_image_was_deleted_is_built_again(api, identity):
    calls = []

    async def fill(box):
        calls.append(box)

    for _ in range(2):
        async with LocalSandbox(engine="docker").create_session(identity=identity, on_first_create=fill):
            (template,) = [saved for saved in Snapshot.all() if saved.identity == identity]
        api.remove_image(f"harness-kit-snapshot:{template.key}")
    assert len(calls) == 2


async def test_a_missing_image_says_what_to_do(api, unused_tcp_port):
    name = f"127.0.0.1:{unused_tcp_port}/{unique()}"
    with pytest.raises(SandboxError, match=f"cannot be pulled.*docker pull {name}"):
        await LocalSandbox(engine="docker", image=name).create_session()


async def test_a_missing_base_image_says_what_to_do(api, unused_tcp_port, monkeypatch, capsys):
    monkeypatch.setenv("HARNESS_BASE_IMAGE", f"127.0.0.1:{unused_tcp_port}/{unique()}")
    with pytest.raises(SandboxError, match=r"(?s)Cannot build.*HARNESS_BASE_IMAGE"):
        await LocalSandbox(engine="docker").create_session()
    assert "Building the sandbox image" in capsys.readouterr().err


async def test_an_image_without_python_says_what_to_do(api, own_home):
    image = unique()
    api.import_image_from_data(bytes(10240), repository=image)
    try:
        with pytest.raises(SandboxError, match="no python3"):
            await LocalSandbox(engine="docker", image=image).create_session()
        assert not containers_of(own_home)
    finally:
        api.remove_image(image)


async def test_a_stopped_daemon_says_what_to_do(own_home, monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none.sock")
    with pytest.raises(SandboxError, match=r"does not answer at .*none.sock.*start Docker"):
        await LocalSandbox(engine="docker").create_session()


async def test_the_current_context_is_honoured(api, own_home, monkeypatch, tmp_path):
    context = {"Name": "mine", "Metadata": {}, "Endpoints": {"docker": {"Host": docker_client.address()}}}
    folder = tmp_path / "contexts" / "meta" / hashlib.sha256(b"mine").hexdigest()
    folder.mkdir(parents=True)
    (folder / "meta.json").write_text(json.dumps(context))
    (tmp_path / "config.json").write_text('{"currentContext": "mine"}')
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.delenv("DOCKER_HOST", raising=False)
    monkeypatch.delenv("DOCKER_CONTEXT", raising=False)
    assert docker_client.address() == context["Endpoints"]["docker"]["Host"]
    async with LocalSandbox(engine="docker").create_session() as box:
        assert (await box.run("echo ok")).stdout == "ok\n"
    monkeypatch.setenv("DOCKER_CONTEXT", "missing")
    with pytest.raises(SandboxError, match="docker context ls"):
        docker_client.address()


async def test_a_long_chain_of_snapshots_is_flattened_and_keeps_its_variables(api, own_home):
    image, backend = unique(), DockerEngine()
    api.import_image_from_data(bytes(10240), repository=image, changes=r"""ENV ODD='a "b" $c \d'""")
    (odd,) = [variable for variable in api.inspect_image(image)["Config"]["Env"] if variable.startswith("ODD=")]
    record = SandboxRecord(name="deep", spec=Spec(engine="docker", image=image), docker_host=backend.address())
    record.directory.mkdir(parents=True)
    try:
        await backend.create(record, None, LaunchOptions())
        record.layers = ["0"] * STACKED_SNAPSHOTS
        snapshot = await save_snapshot(record, "flat", None)
        saved = api.inspect_image(f"harness-kit-snapshot:{snapshot.key}")
        await remove_snapshot(snapshot)
    finally:
        await backend.remove(record)
        api.remove_image(image)
    assert (snapshot.layers, saved["Parent"], len(saved["RootFS"]["Layers"])) == ([], "", 1)
    assert r'a "b" $c \d' in odd and odd in saved["Config"]["Env"]
    assert docker_names.labels().items() <= saved["Config"]["Labels"].items()
