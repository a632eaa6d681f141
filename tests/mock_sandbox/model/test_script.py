import json
import signal
import subprocess
import sys
import urllib.request

import pytest

from harness.errors import SettingsError
from mock_sandbox import call_tool, drop, edit_file, fail, load_script, read_file, reply, say, shell, think, write_file
from mock_sandbox.model.steps import Hold
from tests.support.needs import ROOT

SAMPLE = ROOT / "tests" / "formats" / "script-v1.toml"


@pytest.mark.parametrize("saved", [lambda data: data, lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n")])
def test_version_1_opens(tmp_path, saved):
    (path := tmp_path / "script.toml").write_bytes(saved(SAMPLE.read_bytes()))
    *steps, last = load_script(path)
    assert steps == [
        think("Look first."),
        reply(say("One ", "moment."), shell("ls"), read_file("a.txt")),
        reply(write_file("a.txt", "one\n"), edit_file("a.txt", "one", "two"), call_tool("lookup", id=7)),
        fail(529, "Busy."),
        reply(say("Cut"), stop="max_tokens"),
        reply(drop()),
    ]
    assert isinstance(last.parts[0], Hold)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b'[[steps]]\nshel = "ls"', "steps.0: unknown key 'shel'; did you mean 'shell'"),
        (b"[[steps]]", "a step needs a key"),
        (b'[[steps]]\nsay = "x"\nfail = {}', "fail can have no other key"),
        (b"version = 2", "version 2, newer than 1"),
        (b'version = "1"', "version must be a whole number"),
        (b"", "steps: Field required"),
        (b"say: hello", r"must be TOML: .*line 1"),
        ("version = 1".encode("utf-16"), "must be saved as UTF-8"),
    ],
)
def test_a_faulty_script_names_the_file_and_the_cause(tmp_path, data, message):
    (path := tmp_path / "mine.toml").write_bytes(data)
    with pytest.raises(SettingsError, match=f"mine.toml: .*{message}"):
        load_script(path)


def test_serve_answers_from_a_script_until_interrupted(tmp_path):
    (path := tmp_path / "script.toml").write_text('[[steps]]\nsay = "Served."')
    command = [sys.executable, "-m", "harness", "model", "serve", path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().strip()
            body = b'{"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}'
            with urllib.request.urlopen(f"{url}/v1/messages", body) as response:
                assert json.load(response)["content"][0]["text"] == "Served."
        finally:
            server.send_signal(signal.SIGINT)
        log = server.stderr.read()
    assert server.returncode == 0
    assert f"export OPENAI_BASE_URL={url}/v1\n" in log
    assert "1. anthropic m: steps left: 0" in log
