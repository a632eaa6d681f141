"""Runs the Node scripts that drive the AI SDK's own code."""

import asyncio
import json

from tests.support import needs


async def run_node(script, *arguments):
    """Return the JSON that a script prints."""
    process = await asyncio.create_subprocess_exec(needs.node(), needs.PEERS / script, *arguments, stdout=-1, stderr=-1)
    stdout, stderr = await process.communicate()
    assert process.returncode == 0, stderr.decode()
    return json.loads(stdout)
