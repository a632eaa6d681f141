"""What is expected of a bridge owes nothing to our bridge's own code."""

import shlex
import sys

from conformance.bridge.transcript.files import BUNDLED, find_transcripts, read_transcript
from harness.adapters.acp.bridge import naming
from tests.support.conformance import conformance
from tests.support.expectation_diff import expectation_diff
from tests.support.needs import ROOT

# A function's code is replaced, so that it is wrong under whatever name it has been imported.
WRONG = {"tool_name": "lambda text: 'misnamed'", "find_builtin": "lambda call, declared: None"}
BRIDGE = """
import sys
from harness.adapters.acp.bridge import main, naming
%s
main.main(sys.argv[1:])
"""


def test_wrong_naming_functions_change_no_expectation(monkeypatch):
    folders = (BUNDLED / "acp", ROOT / "tests/conformance/bridge/recordings/acp")
    recordings = [read_transcript(path) for folder in folders for path in find_transcripts(folder)]
    before = list(map(expectation_diff, recordings))
    for name, source in WRONG.items():
        monkeypatch.setattr(getattr(naming, name), "__code__", eval(source).__code__)
    assert list(map(expectation_diff, recordings)) == before


def test_a_bridge_with_wrong_naming_functions_fails(tmp_path):
    patches = "\n".join(f"naming.{name}.__code__ = ({source}).__code__" for name, source in WRONG.items())
    command = shlex.join([sys.executable, "-c", BRIDGE % patches])
    cases = "text-plain or tool-builtin-mapping or tool-update-without-call"
    run = conformance("--bridge", command, "-k", cases, cwd=tmp_path)
    assert list(run.by_status("pass")) == ["acp/text-plain/bridge"], run.output
    failed = run.by_status("fail")
    assert '- {"type": "tool-call", "toolName": "read"' in failed["acp/tool-builtin-mapping/bridge"]["diff"]
    assert '+ toolCall.title: "misnamed"' in failed["acp/tool-update-without-call/bridge"]["diff"]
