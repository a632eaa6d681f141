"""The MCP server that the scenarios give an agent."""

import subprocess
import sys
from http.client import HTTPConnection

from conformance.acp.scenarios import mcp_server

PING = '{"jsonrpc": "2.0", "id": 1, "method": "ping"}'
ANSWERS = [
    ("POST", "/http?token=1", PING, 200),
    ("POST", "/http/mcp", PING, 404),
    ("POST", "/messages/7", PING, 404),
    ("POST", "/sse", PING, 405),
    ("POST", "/http", "not JSON", 400),
    ("POST", "/http", "[]", 400),
    ("GET", "/http", None, 405),
    ("GET", "/.well-known/oauth-authorization-server", None, 404),
    ("DELETE", "/http", None, 405),
]


def test_a_wrong_request_gets_its_status_and_no_traceback(tmp_path):
    command = [sys.executable, "-I", "-S", mcp_server.__file__, "lookup", tmp_path / "log", "listen"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as server:
        try:
            port = int(server.stdout.readline())
            for method, path, body, status in ANSWERS:
                connection = HTTPConnection("127.0.0.1", port)
                connection.request(method, path, body)
                assert connection.getresponse().status == status, (method, path)
                connection.close()
        finally:
            server.kill()
        assert server.stderr.read() == b""
    assert "wrong-path /http/mcp\n" in (tmp_path / "log").read_text()
