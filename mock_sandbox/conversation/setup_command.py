"""`--setup`: a command whose result becomes part of the sandbox's template."""

import asyncio
from collections.abc import Callable

from harness._util.redaction import Secrets, keep_end
from harness.agent.provision import SandboxConfig
from harness.errors import BootstrapError
from harness.sandbox.bootstrap import OUTPUT_CHARACTERS, identity_of
from harness.sandbox.contract import Sandbox


def digest_of(command: str) -> str:
    """What names the template, and is stored in place of the command, which may hold a secret."""
    return identity_of(["--setup", command])


def config_for(command: str, timeout: float | None, notice: Callable[[str], None]) -> SandboxConfig:
    """Its hook raises `BootstrapError` if the command fails or outlasts `timeout` seconds."""

    async def run(sandbox: Sandbox, directory: str) -> None:
        notice("Running the setup command. Its result is cached for later sessions.")
        try:
            async with asyncio.timeout(timeout):
                done = await sandbox.run(f"exec 2>&1\n{command}", working_directory=directory)
        except TimeoutError:
            raise BootstrapError(f"The setup command did not end within --timeout, {timeout:g} seconds.") from None
        if done.exit_code:
            output = keep_end(Secrets(command).hide(done.stdout + done.stderr).strip(), OUTPUT_CHARACTERS)
            raise BootstrapError(
                f"The setup command exited with code {done.exit_code}. It runs without root, and sees neither "
                f"your project nor --env or --mount.\n{output}".strip()
            )

    return SandboxConfig(on_bootstrap=run, bootstrap_hash=digest_of(command))
