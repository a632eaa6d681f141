"""An MCP server on the official SDK. With a transport as its argument it serves HTTP and prints its port."""

import os
import socket
import sys

import uvicorn
from mcp.server import MCPServer

server = MCPServer("sample")


@server.tool()
def add(a: int, b: int) -> str:
    return str(a + b)


@server.tool()
def repeat(times: int) -> str:
    return "a" * times


@server.tool()
def whoami() -> str:
    return f"{os.getpid()} {os.environ.get('FLAVOUR')} {os.environ.get('ANTHROPIC_API_KEY')}"


@server.tool()
def crash() -> str:
    os._exit(1)


if len(sys.argv) == 1:
    server.run()
else:
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    app = server.sse_app() if sys.argv[1] == "sse" else server.streamable_http_app()
    uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])
