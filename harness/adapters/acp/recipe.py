"""The recipe that installs an agent into a sandbox, beside the ACP bridge."""

import shlex

from harness._util.codec import dumps_text
from harness.adapters.acp.settings import AcpSettings
from harness.bridge.recipe import bootstrap_dir, bridge_recipe
from harness.sandbox.bootstrap import Recipe

_ENTRY_MODULE = "harness.adapters.acp.bridge.main"
_MODULES = ("harness.adapters.acp.bridge", "harness.protocol.jsonrpc", "harness.terminal")
_REQUIREMENTS = ("h11==0.16.0",)  # for host tools over HTTP


def acp_recipe(settings: AcpSettings) -> Recipe:
    """Install the agent and our bridge, or only the agent if the settings name another bridge."""
    harness_id, source = settings.harness_id, settings.source
    path = f"{source.bin_directory}/{settings.executable}"
    descriptor = {
        "executablePath": path,
        "privateHome": source.type == "install-command",
        "args": settings.args,
        # No bridge reads this. Left empty, it lets runs that differ only in their variables share a template.
        "envKeys": [],
    }
    own_files = source.files(settings.executable) | {"implementation.json": dumps_text(descriptor)}
    files = {f"implementation/{name}": content for name, content in own_files.items()}
    complaint = shlex.quote(f"The installation has no executable {path}. It has:")
    check = (
        f"test -x implementation/{path} || {{ echo {complaint}; ls implementation/{source.bin_directory}; exit 1; }}"
    )
    commands = [source.command(), check]
    # A Python package is installed with the Python and the uv that come with our bridge.
    if settings.bridge_command and source.type != "python-package":
        directory = bootstrap_dir(harness_id)
        return Recipe(harness_id, directory, {f"{directory}/{name}": text for name, text in files.items()}, commands)
    return bridge_recipe(
        harness_id, _ENTRY_MODULE, modules=_MODULES, requirements=_REQUIREMENTS, files=files, commands=commands
    )
