"""`harness model`: a scripted model for programs that run outside the harness."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from harness.terminal import printable

if TYPE_CHECKING:
    from mock_sandbox.model.server import ScriptedModel


@click.group()
def model() -> None:
    """Serve a scripted model."""


@model.command()
@click.argument("script", type=click.Path(path_type=Path))
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="A port on 127.0.0.1. By default, a free one.")
@click.option("--profile", metavar="NAME|FILE", help="Use this profile's tool mapping and print its variables.")
def serve(script: Path, port: int, profile: str | None) -> None:
    """Answer Anthropic, OpenAI and Gemini requests from SCRIPT until interrupted.

    The first line on stdout is the server's URL.
    """
    import asyncio

    from harness.adapters.acp.profile import Profile, Scripted
    from mock_sandbox.model.script import load_script
    from mock_sandbox.model.server import ScriptedModel

    scripted = Profile.load(profile).scripted if profile else Scripted()
    server = ScriptedModel(load_script(script), tools=scripted.tools, port=port)

    async def main() -> None:
        import shlex
        import signal

        stopped = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stopped.set)
        async with server:
            click.echo(server.url)
            for name, value in scripted.env_for(server.url).items():
                click.echo(printable(f"export {name}={shlex.quote(value)}"), err=True)
            log = asyncio.create_task(_log_requests(server))
            await stopped.wait()
            log.cancel()

    asyncio.run(main())


async def _log_requests(server: "ScriptedModel") -> None:
    seen = 0
    while True:
        request = await server.wait_for_request(start=seen)
        seen += 1
        outcome = request.error or f"steps left: {len(server.steps)}"
        click.echo(printable(f"{seen}. {request.api} {request.model}: {outcome}"), err=True)
