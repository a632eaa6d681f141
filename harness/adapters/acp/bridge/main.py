"""The entry point of the ACP bridge. The agent can be spawned before the slow imports, and start while they run."""

import gc
import os
import sys
from collections.abc import Sequence

from harness.adapters.acp.bridge.launch import LaunchConfig
from harness.errors import BridgeError


def preload() -> None:
    """Do the slow imports that `main` puts off, for a fork server or a check of the installation."""
    import harness.adapters.acp.bridge.driver  # noqa: F401


def main(argv: Sequence[str]) -> None:
    """Run the bridge with these flags, and exit the process when it ends."""
    try:
        launch = LaunchConfig(argv, os.environ)
    except (BridgeError, OSError, ValueError) as error:
        sys.exit(f"[harness:acp:error] {error}")
    gc.disable()  # importing makes many objects and no garbage
    from harness.adapters.acp.bridge.driver import AcpDriver
    from harness.bridge.server import serve

    gc.freeze()
    gc.enable()
    serve(launch.bridge_type, launch.state_dir, AcpDriver(launch))


if __name__ == "__main__":
    main(sys.argv[1:])
