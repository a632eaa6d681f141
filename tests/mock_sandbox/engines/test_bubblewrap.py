import asyncio
import os
import shutil
import subprocess

import pytest

from harness.errors import SandboxError
from mock_sandbox import LocalSandbox
from mock_sandbox.engines import apparmor, host_files
from mock_sandbox.engines.bubblewrap import BubblewrapEngine
from tests.support.engines import need_engine
from tests.support.marks import soak
from tests.support.needs import require
from tests.support.programs import harness_command

JAVA = """public class Main {
    public static void main(String[] arguments) throws Exception {
        var trust = javax.net.ssl.TrustManagerFactory.getInstance("PKIX");
        trust.init((java.security.KeyStore) null);
        javax.crypto.Cipher.getInstance("AES/GCM/NoPadding");
        var manager = (javax.net.ssl.X509TrustManager) trust.getTrustManagers()[0];
        System.out.println(manager.getAcceptedIssuers().length > 0);
    }
}"""
POM = """<project>
    <modelVersion>4.0.0</modelVersion><groupId>a</groupId><artifactId>b</artifactId><version>1</version>
</project>"""
GO = 'package main\nimport "fmt"\nfunc main() { fmt.Println(true) }\n'
C = '#include <stdio.h>\nint main() { puts("true"); }\n'


async def output_of(command, files=()):
    async with LocalSandbox(engine=need_engine("bubblewrap"), network="deny-all").create_session() as box:
        for name, text in dict(files).items():
            await box.write_text(name, text)
        done = await box.run(command)
    assert done.exit_code == 0, done.stdout + done.stderr
    return done.stdout.strip()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("program", "files", "command"),
    [
        ("javac", {"Main.java": JAVA}, "javac Main.java && java Main"),
        ("mvn", {"pom.xml": POM}, "mvn --offline --quiet validate >&2 && echo true"),
        ("gcc", {"a.c": C}, "gcc a.c && ./a.out"),
        soak("go", {"a.go": GO}, "go run a.go"),
        soak("Rscript", {}, """Rscript -e 'cat(tolower(sd(1:3) == 1))'"""),
        soak("cargo", {}, "cargo new -q a && cd a && cargo run -q >&2 && echo true"),
    ],
)
async def test_the_hosts_toolchain_works(program, files, command):
    require(shutil.which(program), f"needs {program}")
    assert await output_of(command, files) == "true"


@pytest.mark.slow
async def test_a_java_under_a_home_works_and_shows_nothing_else_of_it(tmp_path, monkeypatch):
    require(shutil.which("jlink"), "needs a JDK")
    java = tmp_path / "user/jdk"
    await asyncio.to_thread(subprocess.check_call, ["jlink", "--add-modules", "java.base", "--output", java])
    (java / "conf/security/keystore.p12").write_text("secret")
    (java.parent / "key").write_text("secret")
    monkeypatch.setenv("PATH", f"{java}/bin:{os.environ['PATH']}")
    assert await output_of("java --list-modules | cut -d@ -f1") == "java.base"
    assert await output_of(f"ls {java.parent}; find {java} -name keystore.p12 -o -name net.properties") == "jdk"


@pytest.mark.slow
async def test_npm_installs_global_packages_into_the_home():
    require(shutil.which("npm"), "needs npm")
    files = {
        "package/package.json": '{"name": "mine", "version": "1.0.0", "bin": "main.js"}',
        "package/main.js": "#!/usr/bin/env node\nconsole.log(__filename)",
    }
    ran = await output_of("tar czf a.tgz package && npm install --global --offline --silent ./a.tgz && mine", files)
    assert ran == "/home/sandbox/.local/lib/node_modules/mine/main.js"


async def test_system_folders_on_the_users_path_stay_on_it(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", f"/usr/local/cuda/bin:{tmp_path}:{os.environ['PATH']}")
    folders = (await output_of("echo $PATH")).split(":")
    assert "/usr/local/cuda/bin" in folders and str(tmp_path) not in folders


async def test_a_link_left_on_the_way_to_a_toolchain_is_not_followed(monkeypatch, tmp_path):
    (tmp_path / "versions/24/include/node").mkdir(parents=True)
    (tmp_path / "versions/24/bin").mkdir()
    (tmp_path / "versions/24/bin/node").touch(mode=0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/versions/24/bin:{os.environ['PATH']}")
    provider = LocalSandbox(engine=need_engine("bubblewrap"), home=str(tmp_path))
    async with provider.create_session() as box:
        await box.run("cd && mv versions moved && ln -s moved versions")
        await box.stop()
        with pytest.raises(SandboxError, match="symbolic link"):
            await provider.resume_session(box.id)
        await box.destroy()


def test_a_script_with_a_toolchains_name_opens_no_folder(tmp_path):
    for name in ("bin/go", "bin/java", "bin/mvn", "bin/node", "bin/rustc", "src/private", "lib/private"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch(mode=0o755)
    assert host_files.find_toolchains(f"{tmp_path}/bin") == host_files.Toolchains()


@pytest.mark.parametrize("default", ["stable", "stable-x86_64-unknown-linux-gnu"])
def test_rustup_stands_for_its_default_toolchain_and_cargos_tokens_stay_out(tmp_path, monkeypatch, default):
    toolchain = tmp_path / "rustup/toolchains/stable-x86_64-unknown-linux-gnu"
    for path in (tmp_path / "cargo/bin/rustup", toolchain / "bin/rustc", toolchain / "lib/rustlib/components"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(mode=0o755)
    (tmp_path / "cargo/bin/rustc").symlink_to("rustup")
    (tmp_path / "rustup/settings.toml").write_text(f'default_toolchain = "{default}"')
    monkeypatch.setenv("RUSTUP_HOME", str(tmp_path / "rustup"))
    found = host_files.find_toolchains(f"{tmp_path}/cargo/bin")
    assert found.programs == {"rustc": f"{toolchain}/bin/rustc"}
    assert all(path.is_relative_to(toolchain) for path in found.files)


def test_no_setting_that_may_hold_a_secret_is_shown(tmp_path, monkeypatch):
    shown = ["java-21-openjdk/security/java.security", "maven/m2.conf"]
    hidden = [
        *("java-21-openjdk/management/jmxremote.password", "java-21-openjdk/net.properties", "maven/settings.xml"),
        *("java-21-openjdk/security/server.jks", "R/Renviron.site", "npmrc", "pip.conf", "ssl/private/key.pem"),
    ]
    for name in (*shown, *hidden, "R/Renviron"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
        (tmp_path / name).chmod(0o600 if name == "R/Renviron" else 0o644)
    monkeypatch.setattr(host_files, "ETC", tmp_path)
    assert sorted(host_files.settings()) == [tmp_path / name for name in shown]


@pytest.fixture
def ubuntu(tmp_path, monkeypatch):
    """A `bwrap` that fails as Ubuntu's does with no profile, and the files by which that is told."""
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1")
    (tmp_path / "bwrap").chmod(0o755)
    (tmp_path / "restriction").write_text("1\n")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(apparmor, "RESTRICTION", tmp_path / "restriction")
    monkeypatch.setattr(apparmor, "PROFILES", tmp_path)
    return tmp_path


@pytest.mark.skipif(os.uname().sysname != "Linux", reason="bubblewrap runs on Linux only")
class TestAppArmor:
    def test_the_remedy_is_a_profile_and_no_change_to_the_system(self, ubuntu):
        problem = BubblewrapEngine().problem()
        assert f"--apparmor-profile | sudo tee {ubuntu}/harness-bwrap" in problem
        assert "sysctl" not in problem and "--remove" not in problem

    def test_ubuntus_own_profile_has_to_make_way(self, ubuntu):
        (ubuntu / "bwrap-userns-restrict").touch()
        assert f"--remove {ubuntu}/bwrap-userns-restrict" in BubblewrapEngine().problem()

    def test_it_is_not_blamed_where_it_restricts_nothing(self, ubuntu):
        (ubuntu / "restriction").write_text("0\n")
        assert "AppArmor" not in BubblewrapEngine().problem()

    async def test_the_profile_is_for_the_real_path_of_bwrap_alone(self, ubuntu):
        (ubuntu / "bwrap").rename(ubuntu / "real [1]*")
        (ubuntu / "bwrap").symlink_to("real [1]*")
        done = await harness_command("doctor", "--apparmor-profile")
        assert rf'profile harness-bwrap "{ubuntu}/real \[1\]\*" flags=(unconfined) {{' in done.stdout.splitlines()
