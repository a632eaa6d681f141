"""How a scenario is declared, and how scenarios are grouped."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Generic, Literal

from typing_extensions import TypeVar

from conformance.acp.live.context import ScenarioContext
from harness._util.json_values import JsonObject

Prerequisite = Literal["nothing", "agent", "session", "turn", "model"]
"""How far the agent must have got in the first scenario: it started, opened a session, ran a turn, called the model."""

Context = TypeVar("Context", default=ScenarioContext)

ScenarioFunction = Callable[[Context], Awaitable[None]]


@dataclass(frozen=True)
class Scenario(Generic[Context]):
    """A function that drives the agent or client under test, with the name that reports give it."""

    name: str
    run: ScenarioFunction[Context]
    needs: Prerequisite
    checks: Sequence[str]
    """The requirements that it provokes, whether it judges them itself or leaves that to a rule."""
    versions: Sequence[int] = (1, 2)
    """The versions of ACP in which it makes sense."""


def scenario(
    needs: Prerequisite, *checks: str, versions: Sequence[int] = (1, 2)
) -> Callable[[ScenarioFunction[Context]], Scenario[Context]]:
    """Make a function a scenario, named after its module and itself, such as `cancelling/mid-stream`."""

    def declare(function: ScenarioFunction[Context]) -> Scenario[Context]:
        module = function.__module__.rpartition(".")[2].replace("_", "-")
        name = function.__name__.replace("_", "-")
        return Scenario(f"{module}/{name}", function, needs, checks, versions)

    return declare


@dataclass(frozen=True)
class ScenarioGroup:
    """Scenarios that follow each other on one agent process, and what the client says in `initialize`."""

    scenarios: Sequence[Scenario]
    client_capabilities: JsonObject = field(default_factory=dict)
    protocol_version: int | None = None
    """A version to ask for in place of `version`. The scenario then judges the answer, which may be an error."""
    version: int = 1
    """The version of ACP whose requirements it judges."""

    @property
    def applicable(self) -> list[Scenario]:
        """Those of its scenarios that make sense in its version."""
        return [scenario for scenario in self.scenarios if self.version in scenario.versions]
