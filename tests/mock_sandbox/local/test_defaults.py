"""Safe defaults, and settings that an engine must honour or refuse."""

import os
import socket
import ssl
import stat
import sys
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest

from harness.errors import CapabilityUnsupportedError, SandboxError, SettingsError
from harness.sandbox.network.trust import host_bundle
from mock_sandbox import LocalSandbox, Mount
from mock_sandbox.state import SandboxRecord
from tests.support.engines import need_engine, on_engines, on_every_engine, on_isolating_engines
from tests.support.needs import ROOT
from tests.support.programs import program, supervisor


def test_making_a_provider_does_no_io(own_home):
    LocalSandbox(ports=[4000], network="routes-only", routes={"a.test": "http://127.0.0.1:1"}, pool=2)
    assert not own_home.exists()


async def test_auto_is_docker():
    need_engine("docker")
    async with LocalSandbox().create_session() as box:
        assert box.engine == "docker"


async def test_auto_is_bubblewrap_without_docker(own_home, monkeypatch, tmp_path):
    need_engine("bubblewrap")
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none.sock")
    async with LocalSandbox().create_session() as box:
        assert box.engine == "bubblewrap"


async def test_auto_never_falls_back_to_process_and_names_the_remedies(own_home, monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none.sock")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SandboxError, match=r'(?s)none.sock.*start Docker.*bubblewrap.*engine="process"'):
        await LocalSandbox().create_session()


@pytest.mark.parametrize(
    ("engine_name", "settings", "cause"),
    [
        ("process", {"network": "deny-all"}, "cannot enforce"),
        ("process", {"routes": {"a.test": "http://127.0.0.1:1"}}, "cannot enforce"),
        ("process", {"mounts": ["."]}, "mounts"),
        ("bubblewrap", {"memory_mb": 100, "sudo": True}, "memory_mb, sudo"),
    ],
)
def test_an_engine_refuses_what_it_cannot_honour(engine_name, settings, cause):
    with pytest.raises(CapabilityUnsupportedError, match=cause):
        LocalSandbox(engine=engine_name, **settings)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"engine": "podman"}, "engine.*'docker'"),
        ({"ports": [70000]}, "ports"),
        ({"network": "none"}, "routes-only"),
        ({"mounts": [{"source": ".", "readonly": True}]}, "did you mean 'read_only'"),
        ({"user": "root"}, "sudo=True"),
        ({"working_directory": "work"}, "absolute"),
        ({"lifetime": 0}, "lifetime"),
        ({"pool": -1}, "pool"),
    ],
)
def test_bad_settings_are_named(settings, cause):
    with pytest.raises(SettingsError, match=cause):
        LocalSandbox(**settings)


@on_engines("process")
async def test_the_process_engine_does_not_pretend(box):
    rule = {"match": {"host": "a.test"}, "transform": {"headers": {"a": "b"}}}
    assert not box.transforms_requests
    await box.set_network_policy({"mode": "allow-all"})
    for call in (
        box.set_network_policy({"mode": "deny-all"}),
        box.add_request_transformations([rule]),
        box.egress_log(),
    ):
        with pytest.raises(CapabilityUnsupportedError, match="process engine"):
            await call


@on_every_engine
async def test_no_host_variable_enters_unless_named_and_none_is_stored(engine, own_home, monkeypatch):
    monkeypatch.setenv("SOME_TOKEN", "host-secret")
    async with LocalSandbox(engine=engine, env={"NAMED": "named-secret"}).create_session() as box:
        environment = (await box.run("env")).stdout
        assert "NAMED=named-secret" in environment and "host-secret" not in environment
        assert f"HOME={Path.home()}\n" not in environment
        assert "named-secret" not in SandboxRecord.path_of(box.id).read_text()
        assert "SOME_TOKEN" not in (await supervisor()).environ()


@on_isolating_engines
async def test_a_sandbox_trusts_its_own_ca_and_the_hosts_bundle(engine, box):
    def certificates(pem):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(cadata=pem)
        return set(context.get_ca_certs(binary_form=True))

    async def trusted(box):
        return certificates(
            (await box.run('test "$SSL_CERT_FILE" = "$NODE_EXTRA_CA_CERTS" && cat $SSL_CERT_FILE')).stdout
        )

    hosts = certificates(host_bundle(os.environ).decode("ascii", "ignore"))
    async with LocalSandbox(engine=engine).create_session() as other:
        mine, theirs = await trusted(box), await trusted(other)
    assert mine & theirs == hosts
    assert len(mine - hosts) == 1


@on_isolating_engines
async def test_ports_listen_on_loopback_only_and_close_when_withdrawn(own_home, box):
    ports = [urlsplit((await box.port_endpoint(port)).url).port for port in (4000, box.bridge_port)]
    listening = {c.laddr for c in (await supervisor()).net_connections() if c.status == psutil.CONN_LISTEN}
    assert listening == {("127.0.0.1", port) for port in ports}
    assert box.bridge_bind_address == "127.0.0.1"
    await box.set_ports([])
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", ports[0]))


@on_isolating_engines
async def test_commands_are_not_root_and_have_no_capability(box):
    done = await box.run("id -u; grep -E '^(Cap|NoNewPrivs)' /proc/self/status /proc/1/status | cut -f2")
    uid, *values = done.stdout.split()
    assert uid != "0"
    assert values == (["0" * 16] * 5 + ["1"]) * 2
    assert (await box.run("sudo -n true")).exit_code != 0


@on_isolating_engines
async def test_the_system_is_read_only_and_the_hosts_files_are_hidden(box, tmp_path):
    (tmp_path / "secret").write_text("x")
    hidden = [tmp_path / "secret", ROOT / "pyproject.toml", SandboxRecord.path_of(box.id), "/var/run/docker.sock"]
    for path in hidden:
        assert (await box.run(f"test -e {path}")).exit_code == 1, path
    assert (await box.run("cat /etc/shadow")).exit_code != 0
    for path in ("/usr/new", "/etc/new", "/new"):
        assert (await box.run(f"touch {path}")).exit_code != 0, path
    assert (await box.run("touch /tmp/new ~/new new")).exit_code == 0


@on_isolating_engines
async def test_mounts_are_read_only_unless_asked(engine, tmp_path):
    for name in ("in", "out"):
        (tmp_path / name).mkdir()
        (tmp_path / name).chmod(0o777)
    (tmp_path / "in" / "a").write_text("from the host")
    mounts = [tmp_path / "in", Mount(source=tmp_path / "out", target="out", read_only=False)]
    async with LocalSandbox(engine=engine, mounts=mounts).create_session() as box:
        await box.write_text("out/b", await box.read_text(f"{tmp_path}/in/a"))
        with pytest.raises(SandboxError, match="Read-only"):
            await box.write_text(f"{tmp_path}/in/new", "x")
    assert (tmp_path / "out" / "b").read_text() == "from the host"
    with pytest.raises(SettingsError, match="does not exist"):
        await LocalSandbox(engine=engine, mounts=[tmp_path / "missing"]).create_session()


@on_isolating_engines
async def test_the_user_and_directories_can_be_chosen(engine):
    settings = {"user": "ubuntu", "home": "/vercel", "working_directory": "/vercel/sandbox"}
    async with LocalSandbox(engine=engine, **settings).create_session() as box:
        done = await box.run("touch a ~/b && whoami && pwd && echo ~ubuntu")
        assert done.stdout.split() == ["ubuntu", "/vercel/sandbox", "/vercel"]


def as_nobody():
    """A command prefix that drops root. Python and the project may lie in root's home, so it gives a view of them."""
    needed = sorted({Path(path).resolve() for path in (sys.base_prefix, sys.prefix, ROOT)})
    closed = {parent for path in needed for parent in path.parents if not parent.stat().st_mode & stat.S_IXOTH}
    command = ["bwrap", "--dev-bind", "/", "/", *(part for path in sorted(closed) for part in ("--tmpfs", path))]
    for path in needed:
        command += [*(part for parent in path.parents[-2::-1] for part in ("--dir", parent)), "--ro-bind", path, path]
    return [*command, "setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]


@on_engines("bubblewrap")
async def test_bubblewrap_works_for_an_unprivileged_user(engine):
    body = """
import os, respx
assert os.getuid()
routes = {"api.test": respx.Router()}
routes["api.test"].get("https://api.test/").respond(text="hello")
provider = LocalSandbox(engine="bubblewrap", network="routes-only", routes=routes)
async with provider.create_session(identity="a", on_first_create=lambda box: box.run("id -u >uid")) as box:
    print((await box.run("cat uid; curl -sS https://api.test/ 2>&1; mkdir -p a/b; chmod 0 a")).stdout)
print(os.listdir("state/sandboxes"))"""
    with tempfile.TemporaryDirectory() as home:
        os.chmod(home, 0o777)
        env = {"PATH": os.defpath, "HOME": home, "HARNESS_HOME": f"{home}/state", "HARNESS_SUPERVISOR_LINGER": "1"}
        async with program(body, as_nobody() if os.getuid() == 0 else (), env=env, cwd=home) as process:
            assert (await process.stdout.read()).split() == [b"1000", b"hello", b"[]"]


@on_engines("bubblewrap")
async def test_a_resume_names_a_mount_that_has_gone(engine, tmp_path):
    (folder := tmp_path / "project").mkdir()
    provider = LocalSandbox(engine=engine, mounts=[folder])
    async with provider.create_session() as box:
        await box.stop()
        folder.rmdir()
        with pytest.raises(SandboxError, match=f"Cannot mount {folder}: it no longer exists"):
            await provider.resume_session(box.id)
        folder.mkdir()
        async with provider.resume_session(box.id) as again:
            await again.destroy()


@on_engines("bubblewrap")
async def test_a_link_left_on_the_way_to_a_mount_point_is_not_followed(engine, tmp_path):
    provider = LocalSandbox(engine=engine, mounts=[Mount(source=tmp_path, target="data/in")])
    async with provider.create_session() as box:
        await box.run("mv data moved && ln -s moved data")
        await box.stop()
        with pytest.raises(SandboxError, match="symbolic link"):
            await provider.resume_session(box.id)
        await box.destroy()


@on_engines("docker")
async def test_a_link_in_place_of_the_working_directory_gains_no_ownership(engine):
    provider = LocalSandbox(engine=engine, home="/vercel", working_directory="/vercel/sandbox")
    async with provider.create_session() as box:
        await box.run("cd; rmdir sandbox && ln -s /srv sandbox")
        await box.stop()
        async with provider.resume_session(box.id) as again:
            assert (await again.run("pwd -P; stat -c %U /srv")).stdout == "/srv\nroot\n"
