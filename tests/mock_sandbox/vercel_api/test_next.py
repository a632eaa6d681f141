"""Under Next.js, a browser opens `sandbox.domain(port)`. The network of both is a loopback of their own."""

import json
import re
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from tests.support import needs
from tests.support.marks import soak
from tests.support.vercel import SDKS, serve

pytestmark = pytest.mark.slow

NEXT = needs.PEERS / "node_modules/next/dist/bin/next"
VISIT = needs.ROOT / "tests/support/next_visit.py"


@pytest.fixture
def app(monkeypatch):
    """A copy of the app below the packages, as Turbopack follows no link out of its root."""
    (needs.PEERS / "build").mkdir(exist_ok=True)
    with TemporaryDirectory(dir=needs.PEERS / "build") as folder:
        shutil.copytree(needs.PEERS / "next-app", folder, dirs_exist_ok=True)
        monkeypatch.chdir(folder)
        yield Path(folder)
        monkeypatch.undo()


@pytest.mark.parametrize(
    ("version", "how"),
    [
        (5, "added while it runs"),
        soak(5, "bundled"),
        soak(3, "bundled"),
        soak(5, "external"),
        soak(3, "external"),
        soak(5, "webpack"),
        soak(5, "built"),
    ],
)
async def test_a_browser_opens_a_port_and_its_websocket(engine, app, version, how):
    needs.require(chromium := shutil.which("chromium"), "needs chromium")
    page = app / "app/page.js"
    page.write_text(page.read_text().replace(SDKS[3], SDKS[version]))
    if how == "added while it runs":
        page.rename(app / "later.js")
        page.write_text("export default function Page() { return null; }")
    external = [SDKS[version]] if how == "external" else []
    config = {"turbopack": {"root": str(needs.PEERS)}, "serverExternalPackages": external}
    (app / "next.config.mjs").write_text(f"export default {json.dumps(config)}")

    async def run(*command):
        env = {"NEXT_TELEMETRY_DISABLED": "1", "XDG_CONFIG_HOME": str(app), "XDG_CACHE_HOME": str(app)}
        path = f"{Path(needs.node()).parent}:/usr/bin:/bin"
        return await serve("--engine", engine, "--temporary", "--", *command, PATH=path, **env)

    if how == "built":
        await run(needs.node(), NEXT, "build")
    arguments = {"built": ["start"], "webpack": ["dev", "--webpack"]}.get(how, ["dev"])
    out = await run(sys.executable, VISIT, chromium, needs.node(), NEXT, *arguments)
    domain = re.findall(r"domain (http://127\.0\.0\.1:\d+)", out)[-1]
    assert f"the browser got reload at {domain}/\n" in out
