"""Starting the fork server that keeps a bridge loaded."""

import shlex
from collections.abc import Mapping

from harness.bridge.recipe import launcher
from harness.errors import BridgeError
from harness.sandbox.contract import Process, Sandbox
from harness.terminal import printable


async def start_fork_server(
    sandbox: Sandbox, harness_id: str, socket_path: str | None = None, *, env: Mapping[str, str] | None = None
) -> Process:
    """Load an installed bridge, and return once launches can fork from it. It runs until it is killed.

    Launches in this sandbox find it by themselves. With `socket_path`, those that have it in
    `HARNESS_BRIDGE_STANDBY` do, which lets sandboxes of the `process` engine share one. `env` is added to its
    own variables, which launches do not inherit.

    Raises:
        BridgeError: The bridge could not be loaded. The message has the end of its output.
    """
    program = launcher(await sandbox.default_directory(), harness_id)
    argument = shlex.quote(socket_path) if socket_path else ""
    process = await sandbox.spawn(f"exec {program} --standby {argument} 2>&1", env=env)
    output = b""
    try:
        async for chunk in process.stdout:
            output = (output + chunk)[-4000:]
            if b'"bridge-standby"' in output:
                return process
        raise BridgeError(f"The {harness_id} bridge could not be loaded:\n{printable(output.decode(errors='replace'))}")
    except BaseException:
        await process.kill()
        raise
