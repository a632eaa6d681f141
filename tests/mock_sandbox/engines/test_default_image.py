"""What apps expect to find in the default image, as they do in Vercel's."""

import json
import shutil

import pytest

from mock_sandbox import LocalSandbox
from tests.support import needs
from tests.support.engines import on_engines, on_isolating_engines

pytestmark = pytest.mark.slow


async def pack(box, name):
    """A package whose program of that name prints `mine`. Returns the command that installs it."""
    await box.write_text("package/package.json", json.dumps({"name": name, "version": "1.0.0", "bin": "main.js"}))
    await box.write_text("package/main.js", "#!/usr/bin/env node\nconsole.log('mine')")
    await box.run(f"tar czf {name}.tgz package")
    return f"npm install --global --offline --silent ./{name}.tgz"


async def output_of(box, script, **options):
    process = await box.spawn(["bash", "-ec", f"exec 2>&1; {script}"], **options)
    output = b"".join([chunk async for chunk in process.stdout]).decode()
    assert await process.wait() == 0, output
    return output.split()


@on_engines("docker")
async def test_it_has_the_usual_tools_and_a_c_compiler(engine):
    async with LocalSandbox(engine=engine).create_session() as box:
        await box.write_text("hello.c", '#include <stdio.h>\nint main(void) { puts("{\\"a\\": 7}"); }')
        script = "make -s hello; ./hello | xz | unxz | jq .a; python3 -m zipfile -c a.zip hello.c; unzip -Z1 a.zip"
        assert await output_of(box, f"{script}; wget --version >/dev/null") == ["7", "hello.c"]
        assert "/vercel/bin" in (await box.run("printf %s $PATH")).stdout.split(":")


@on_isolating_engines
async def test_any_user_installs_global_packages_which_come_before_those_of_the_image(engine):
    needs.require(engine == "docker" or shutil.which("npm"), "needs npm")
    async with LocalSandbox(engine=engine, user="ada", home="/srv/ada").create_session() as box:
        assert await output_of(box, "npm ls --global --parseable") == ["/srv/ada/.local/lib"]
        assert await output_of(box, f"{await pack(box, 'pnpm')}; pnpm; bash -lc pnpm") == ["mine", "mine"]


@on_engines("docker")
async def test_root_installs_global_packages_outside_any_home(engine):
    async with LocalSandbox(engine=engine, sudo=True).create_session() as box:
        [as_root] = await output_of(box, "npm prefix --global", user="root")
        assert await output_of(box, "sudo npm prefix --global") == [as_root]
        assert not as_root.startswith(("/root", "/home"))


@on_engines("docker")
async def test_a_python_of_the_users_is_not_what_root_starts_at_a_resume(engine):
    provider = LocalSandbox(engine=engine, home="/vercel")
    async with provider.create_session() as box:
        for folder in ("/vercel/bin", "/vercel/.local/bin"):
            await box.write_text(f"{folder}/python3", "#!/bin/sh\necho mine")
            await box.run(f"chmod +x {folder}/python3")
        await box.stop()
        async with provider.resume_session(box.id) as resumed:
            assert await output_of(resumed, "python3") == ["mine"]
