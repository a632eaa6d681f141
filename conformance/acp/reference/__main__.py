import argparse
import asyncio
import sys

from conformance.acp.reference.agent import ReferenceAgent
from conformance.acp.reference.faults import FAULTS, NAMES, has


async def serve() -> None:
    reader = asyncio.StreamReader()
    await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), sys.stdin)
    agent = ReferenceAgent()
    await agent.peer.read(reader)
    agent.peer.close()
    if has("transport.stdout:farewell"):
        print("Goodbye!")


parser = argparse.ArgumentParser(prog="python -m conformance.acp.reference")
parser.add_argument("--fault", action="append", default=[], choices=NAMES, metavar="ID", help="a requirement to break")
FAULTS.update(parser.parse_args().fault)
asyncio.run(serve())
