"""A loopback server with a private git repository, /repo.git, and a tarball, /app.tgz."""

import asyncio
import os
import subprocess
from contextlib import asynccontextmanager

from aiohttp import web

from tests.support.gateway import http_server

LOGIN = "Basic bWU6aHVudGVyMg=="  # me:hunter2

_MAKE = """set -e
git init -q -b trunk repo.git; cd repo.git
for n in one two; do echo $n >file.txt; git add .; git -c user.name=t -c user.email=t@t commit -qm $n; git tag $n; done
tar -czf ../app.tgz file.txt
"""


@asynccontextmanager
async def source_server(folder):
    env = {"PATH": os.environ["PATH"], "HOME": str(folder), "GIT_PROJECT_ROOT": str(folder), "GIT_HTTP_EXPORT_ALL": "1"}
    await asyncio.to_thread(subprocess.run, ["sh", "-c", _MAKE], cwd=folder, env=env, check=True)

    async def handle(request):
        if request.path == "/app.tgz":
            return web.FileResponse(folder / "app.tgz")
        if request.headers.get("authorization") != LOGIN:
            return web.Response(status=403)
        cgi = {"REQUEST_METHOD": request.method, "PATH_INFO": request.path, "QUERY_STRING": request.query_string}
        cgi |= {"CONTENT_TYPE": request.content_type, "GIT_PROTOCOL": request.headers.get("git-protocol", "")}
        options = {"input": await request.read(), "env": env | cgi}
        output = await asyncio.to_thread(subprocess.check_output, ["git", "http-backend"], **options)
        head, _, body = output.partition(b"\r\n\r\n")
        return web.Response(body=body, headers=[line.split(": ", 1) for line in head.decode().splitlines()])

    async with http_server(handle) as port:
        yield f"http://127.0.0.1:{port}"
