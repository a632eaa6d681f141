"""An MCP server with one tool. It is copied into the sandbox, so it uses the standard library alone.

server.py TOOL LOG           speaks over stdio
server.py TOOL LOG listen    prints a port, and speaks Streamable HTTP at /http and the older SSE transport at /sse
"""

from __future__ import annotations

import json
import os
import sys
from typing import Any


def _record(event: str, detail: str | None) -> None:
    with open(sys.argv[2], "a") as log:
        log.write(f"{event} {detail}\n")


def _answer(line: bytes, secret: str | None) -> bytes | None:
    """Return the response to a message, if it needs one. Raises `ValueError` if it is no message."""
    message = json.loads(line)
    if not isinstance(message, dict):
        raise ValueError("not an object")
    method = message.get("method")
    params = message.get("params") or {}
    _record(str(method), secret)
    if method == "tools/call":
        _record("called", json.dumps([params.get("name"), params.get("arguments")]))
    if "id" not in message or not method:
        return None
    schema = {"type": "object", "properties": {"key": {"type": "string"}}, "required": ["key"]}
    results = {
        "initialize": {
            "protocolVersion": params.get("protocolVersion"),
            "capabilities": {"tools": {}},
            "serverInfo": {"name": sys.argv[1], "version": "1"},
        },
        "ping": {},
        "tools/list": {"tools": [{"name": sys.argv[1], "description": "Looks up a fact.", "inputSchema": schema}]},
        "tools/call": {"content": [{"type": "text", "text": "The capital is Ulaanbaatar."}]},
    }
    response = {"jsonrpc": "2.0", "id": message["id"]}
    if method in results:
        response["result"] = results[method]
    else:
        response["error"] = {"code": -32601, "message": "Unknown method"}
    return json.dumps(response).encode()


def _serve_stdio() -> None:
    secret = os.environ.get("PROBE_SECRET")
    _record("started", secret)
    for line in sys.stdin.buffer:
        try:
            reply = _answer(line, secret) if line.strip() else None
        except ValueError:
            reply = b'{"jsonrpc": "2.0", "id": null, "error": {"code": -32700, "message": "Parse error"}}'
        if reply:
            sys.stdout.buffer.write(reply + b"\n")
            sys.stdout.buffer.flush()


def _serve_http() -> None:
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
    from queue import SimpleQueue
    from socketserver import TCPServer

    streams: dict[str, SimpleQueue[bytes]] = {}

    class _ProbeHandler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path != "/sse":
                return self._begin(405 if path == "/http" else 404)
            events: SimpleQueue[bytes] = SimpleQueue()
            endpoint = f"/messages/{id(events)}"
            streams[endpoint] = events
            self._begin(200, "text/event-stream")
            self.wfile.write(b"event: endpoint\ndata: %s\n\n" % endpoint.encode())
            while True:
                self.wfile.write(b"event: message\ndata: %s\n\n" % events.get())

        def do_POST(self) -> None:
            path = self.path.partition("?")[0]
            try:
                body = self.body()
                if path == "/sse":  # a client may try the newer transport first
                    return self._begin(405)
                if path != "/http" and path not in streams:
                    _record("wrong-path", path)
                    return self._begin(404)
                reply = _answer(body, self.headers["X-Secret"])
            except ValueError:
                return self._begin(400)
            if reply and path == "/http":
                self._begin(200, "application/json", len(reply))
                self.wfile.write(reply)
                return
            self._begin(202)
            if reply:
                streams[path].put(reply)

        def do_DELETE(self) -> None:
            self._begin(405)  # there are no sessions to end

        def body(self) -> bytes:
            if length := self.headers["Content-Length"]:
                return self.rfile.read(int(length))
            if not self.headers["Transfer-Encoding"]:
                return b""
            sizes = iter(lambda: int(self.rfile.readline(), 16), 0)
            return b"".join(self.rfile.read(size + 2)[:-2] for size in sizes)

        def _begin(self, status: int, kind: str = "text/plain", length: int = 0) -> None:
            self.send_response(status)
            self.send_header("Content-Type", kind)
            if kind != "text/event-stream":
                self.send_header("Content-Length", str(length))
            self.end_headers()

        def log_message(self, *arguments: Any) -> None:
            pass

    class _ProbeHttpServer(ThreadingHTTPServer):
        server_bind = TCPServer.server_bind  # the inherited one looks up this machine's name

    with _ProbeHttpServer(("127.0.0.1", 0), _ProbeHandler) as server:
        os.write(1, b"%d\n" % server.server_address[1])
        server.serve_forever()


if __name__ == "__main__":
    if sys.argv[3:]:
        _serve_http()
    else:
        _serve_stdio()
