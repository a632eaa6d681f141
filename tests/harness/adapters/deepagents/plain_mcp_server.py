"""An MCP server of one protocol version, with no SDK. It lists one tool to a page.

A tool returns its argument `result` if there is one, and otherwise the call that it got.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

OLD, NEW = "2025-06-18", "2026-07-28"


def definition(*tools, version=OLD):
    return {"command": sys.executable, "args": ["-S", __file__, version, *tools]}


def answer(request, version, tools):
    params = request.get("params") or {}
    asked = params.get("_meta", {}).get("io.modelcontextprotocol/protocolVersion")
    envelope = {"jsonrpc": "2.0", "id": request["id"]}
    if version == NEW and asked != NEW:
        data = {"supported": [NEW], "requested": str(params.get("protocolVersion"))}
        return envelope | {"error": {"code": -32022, "message": "Unsupported protocol version", "data": data}}
    cached = {"ttlMs": 0, "cacheScope": "private"}
    match request["method"]:
        case "initialize":
            about = {"name": "plain", "version": "1"}
            result = {"protocolVersion": OLD, "capabilities": {"tools": {}}, "serverInfo": about}
        case "server/discover" if version == NEW:
            result = {"supportedVersions": [NEW], "capabilities": {"tools": {}}, **cached}
        case "tools/list":
            page = int(params.get("cursor", 0))
            tool = {"name": tools[page], "inputSchema": {"type": "object"}, "outputSchema": {"type": "object"}}
            result = {"tools": [tool], **cached, **({"nextCursor": str(page + 1)} if tools[page + 1 :] else {})}
        case "tools/call":
            call = json.dumps([params["name"], params["arguments"]])
            result = params["arguments"].get("result", {"content": [{"type": "text", "text": call}]})
        case _:
            sys.exit("Some older servers exit at a request that they do not know")
    return envelope | {"result": result | ({"resultType": "complete"} if version == NEW else {})}


def over_http(*tools):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            response = answer(json.loads(self.rfile.read(int(self.headers["content-length"]))), NEW, tools)
            self.send_response(400 if "error" in response else 200)
            self.send_header("content-type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(response).encode())

    return ThreadingHTTPServer(("127.0.0.1", 0), Handler)


if __name__ == "__main__":
    for line in sys.stdin.buffer:
        if "id" in (request := json.loads(line)):
            print(json.dumps(answer(request, sys.argv[1], sys.argv[2:])), flush=True)
