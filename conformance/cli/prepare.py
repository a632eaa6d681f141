"""`harness prepare`: does now everything that needs the network."""

import click

from mock_sandbox.engine_names import ENGINE_NAMES, EngineName


@click.command()
@click.option(
    "--agent",
    "agents",
    metavar="deepagents|PROFILE",
    multiple=True,
    help="Prepare this agent alone: Deep Agents, or a profile's name or file. May be repeated.",
)
@click.option("--engine", type=click.Choice(ENGINE_NAMES), default="auto")
def prepare(agents: tuple[str, ...], engine: EngineName) -> None:
    """Build the image and templates now, for use offline later.

    With no --agent, those of Deep Agents and of `harness conformance`.
    """
    import asyncio

    from harness.adapters import DeepAgents
    from harness.adapters.acp.profile import Profile
    from harness.agent.provision import prepare_harness_sandbox_template
    from harness.terminal import printable
    from mock_sandbox import LocalSandbox, choose_engine

    names = agents or ["deepagents"]
    adapters = {name: DeepAgents() if name == "deepagents" else Profile.load(name).adapter() for name in names}
    provider = LocalSandbox(engine=choose_engine(engine))
    for name, adapter in adapters.items():
        click.echo(printable(f"Preparing {name} on {provider.engine}"), err=True)
        asyncio.run(prepare_harness_sandbox_template(harness=adapter, sandbox_provider=provider))
        click.echo(printable(f"{name} is ready on {provider.engine}"))
    if not agents:
        engines = [engine]
        if engine == "auto":  # the suite then runs its own transcripts on `process`, and a user's in isolation
            engines = ["process", provider.engine]
        for name in engines:
            click.echo(f"Preparing conformance on {name}", err=True)
            asyncio.run(_prepare_conformance(name))
            click.echo(f"conformance is ready on {name}")


async def _prepare_conformance(engine: EngineName) -> None:
    """Build both of the suite's templates: a run that selects no case of Deep Agents uses one without it."""
    from conformance.bridge.drivers.environment import SuiteEnvironment

    environment = SuiteEnvironment(engine=engine, command=None, deadline=0)
    async with environment.opened(["acp"], models=0):
        pass
    async with environment.opened(["acp", "deepagents"], models=0):
        pass
