"""Running the `harness` command as a user would, and reading its JSON report."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass

from conformance.bridge.transcript.files import BUNDLED
from tests.support.needs import PEERS

TEXT_PLAIN = BUNDLED / "acp/text-plain.ndjson"
UPSTREAM_BRIDGE = PEERS / "node_modules/@ai-sdk/harness-acp/dist/bridge/index.mjs"


@dataclass
class Run:
    code: int
    output: str
    report: dict | None

    def by_status(self, status):
        return {result["id"]: result for result in self.report["results"] if result["status"] == status}


def harness(*arguments, cwd, **env):
    command = [sys.executable, "-m", "harness", *map(str, arguments)]
    return subprocess.run(
        command, cwd=cwd, env=os.environ | env, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )


def conformance(*arguments, cwd, **env):
    path = cwd / "report.json"
    path.unlink(missing_ok=True)
    done = harness("conformance", "--json", path, *arguments, cwd=cwd, **env)
    return Run(done.returncode, done.stdout + done.stderr, json.loads(path.read_text()) if path.exists() else None)
