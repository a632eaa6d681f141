"""`harness prepare`: does now everything that needs the network."""

from typing import Any

import click


@click.command()
@click.option(
    "--agent",
    "agents",
    metavar="deepagents|PROFILE",
    multiple=True,
    default=["deepagents"],
    help="Deep Agents (the default), or a profile's name or file. May be repeated.",
)
@click.option("--engine", type=click.Choice(["auto", "docker", "bubblewrap", "process"]), default="auto")
def prepare(agents: tuple[str, ...], engine: Any) -> None:
    """Build the image and the agents' templates now, for use offline later."""
    import asyncio

    from harness.adapters import DeepAgents
    from harness.adapters.acp.profile import Profile
    from harness.agent.provision import prepare_harness_sandbox_template
    from harness.terminal import printable
    from mock_sandbox import LocalSandbox, choose_engine

    adapters = {name: DeepAgents() if name == "deepagents" else Profile.load(name).adapter() for name in agents}
    provider = LocalSandbox(engine=choose_engine(engine))
    for name, adapter in adapters.items():
        click.echo(printable(f"Preparing {name} on {provider.engine}"), err=True)
        asyncio.run(prepare_harness_sandbox_template(harness=adapter, sandbox_provider=provider))
        click.echo(printable(f"{name} is ready on {provider.engine}"))
