"""A whole adapter: a recipe, the launch settings and the `start` frame. The base does the rest."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from harness import HarnessAgent
from harness.adapter import Adapter, Runtime, StartOptions, TurnOptions
from harness.bridge.host.runtime import BridgeRuntime
from harness.bridge.host.settings import BridgeSettings
from harness.bridge.recipe import bridge_recipe
from harness.sandbox.bootstrap import Recipe
from mock_sandbox import LocalSandbox


class ShoutRuntime(BridgeRuntime):
    async def launch_settings(self, resuming: bool) -> tuple[dict[str, str], dict[str, str]]:
        return {}, {}

    async def start_frame(self, prompt: Sequence[str], options: TurnOptions) -> dict:
        return self.shared_start(options) | {"prompt": " ".join(prompt)}

    def lifecycle_data(self) -> dict:
        return {}


class Shout(Adapter):
    harness_id = "shout"

    def recipe(self) -> Recipe:
        source = Path(__file__).with_name("shout_bridge.py").read_text()
        return bridge_recipe(self.harness_id, "shout_bridge", files={"src/shout_bridge.py": source})

    async def start(self, options: StartOptions) -> Runtime:
        state_dir = f"{await options.sandbox.home_directory()}/.shout/{options.session_id}"
        return await ShoutRuntime(self.harness_id, BridgeSettings(), options, state_dir).open()


async def main() -> None:
    async with HarnessAgent(harness=Shout(), sandbox=LocalSandbox()).create_session() as session:
        print((await session.generate("hello there")).text)


asyncio.run(main())
