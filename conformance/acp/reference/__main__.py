"""Serves the reference agent on standard input and output."""

import argparse
import asyncio
import sys

from conformance.acp.reference.agent import ReferenceAgent
from conformance.acp.reference.faults import NAMES, has_fault, switch_on


async def _serve() -> None:
    reader = asyncio.StreamReader()
    await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), sys.stdin)
    await ReferenceAgent().serve(reader)
    if has_fault("transport.stdout:on-exit"):
        print("Goodbye!")


parser = argparse.ArgumentParser(prog="python -m conformance.acp.reference")
parser.add_argument("--fault", action="append", default=[], choices=NAMES, metavar="ID", help="a requirement to break")
switch_on(parser.parse_args().fault)
asyncio.run(_serve())
