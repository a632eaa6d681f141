"""`harness model`: a scripted or recorded model for programs that run outside the harness."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from harness.terminal import printable
from mock_sandbox.cli.parameters import cassette_option, check_model_options, record_from_option

if TYPE_CHECKING:
    from mock_sandbox import RecordedModel, ScriptedModel


@click.group()
def model() -> None:
    """Serve a scripted or recorded model."""


@model.command()
@click.argument("script", type=click.Path(path_type=Path), required=False)
@cassette_option
@record_from_option
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="A port on 127.0.0.1. By default, a free one.")
@click.option("--profile", metavar="NAME|FILE", help="Use this profile's tool mapping and print its variables.")
def serve(script: Path | None, cassette: Path | None, record_from: str | None, port: int, profile: str | None) -> None:
    """Answer Anthropic, OpenAI and Gemini requests from SCRIPT or a --cassette until interrupted.

    The first line on stdout is the server's URL. A cassette is saved, or the run is checked against it, at the end.
    """
    check_model_options(script, cassette, record_from)

    import asyncio

    from harness.adapters.acp.profile import Profile, Scripted
    from mock_sandbox import RecordedModel, ScriptedModel, load_script

    scripted = Profile.load(profile).scripted if profile else Scripted()
    server: ScriptedModel | RecordedModel
    if cassette:
        server = RecordedModel(cassette, record_from=record_from, port=port)
    elif script:
        server = ScriptedModel(load_script(script), tools=scripted.tools, port=port)
    else:
        raise click.UsageError("Give a SCRIPT or --cassette.")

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


async def _log_requests(server: "ScriptedModel | RecordedModel") -> None:
    from mock_sandbox import ScriptedModel

    seen = 0
    while True:
        request = await server.wait_for_request(start=seen)
        seen += 1
        if isinstance(server, ScriptedModel):
            outcome = request.error or f"steps left: {len(server.steps)}"
        else:
            outcome = request.error or ("recording" if server.recording else "replayed")
        click.echo(printable(f"{seen}. {request.api} {request.model}: {outcome}"), err=True)
