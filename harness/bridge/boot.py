"""The launcher of an installed bridge: `boot.py MODULE FLAGS...`, standard library only.

    --check           imports the bridge, which proves the installation and leaves compiled bytecode
    --standby SOCKET  imports the bridge once, then forks it for each launch that finds SOCKET

A launch looks for the socket at `HARNESS_BRIDGE_STANDBY`, or else in the home directory.
"""

import gc
import os
import sys

HERE = os.path.dirname(os.path.abspath(__file__))


def main(module_name: str, flags: list[str]) -> None:
    """Check the bridge `module_name`, keep it loaded in a fork server, or run it, as `flags` say."""
    # After the standard library, or each of its modules would be looked for in these first.
    sys.path += [os.path.join(HERE, "src"), os.path.join(HERE, "lib")]
    if sys.platform == "darwin":
        # With no proxy variable, urllib asks the system, which can crash a forked process.
        os.environ.setdefault("no_proxy", "localhost")
    default_socket = os.path.join(os.environ.get("HOME", HERE), f".standby-{os.path.basename(HERE)}.sock")
    socket_path = os.environ.pop("HARNESS_BRIDGE_STANDBY", default_socket)
    if flags[:1] in (["--check"], ["--standby"]):
        load(module_name, preload=True)
        if flags[0] == "--check":
            return
        from harness.bridge.fork_server import serve_launches

        flags = serve_launches(flags[1] if len(flags) > 1 else socket_path)
    elif os.path.exists(socket_path):
        from harness.bridge.fork_server import hand_over

        hand_over(socket_path, flags)
    load(module_name, preload=False)
    sys.modules[module_name].main(flags)


def load(module_name: str, *, preload: bool) -> None:
    """Import a bridge. With `preload`, also call its `preload()`, which does the slow imports that it puts off."""
    gc.disable()
    __import__(module_name)
    module = sys.modules[module_name]
    if preload and hasattr(module, "preload"):
        module.preload()
    gc.freeze()
    gc.enable()


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
