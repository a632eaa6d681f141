"""Serves the reference agent on standard input and output."""

import argparse
import asyncio
import os
import stat
import sys
from collections.abc import Sequence

from conformance.acp.reference.connection import ReferenceConnection
from conformance.acp.reference.faults import NAMES, has_fault, switch_on


async def _serve(versions: Sequence[int]) -> None:
    reader = asyncio.StreamReader()
    if stat.S_IFMT(os.fstat(0).st_mode) in (stat.S_IFIFO, stat.S_IFSOCK) or os.isatty(0):
        await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), sys.stdin)
    else:  # the event loop cannot watch a file or /dev/null
        reader.feed_data(sys.stdin.buffer.read())
        reader.feed_eof()
    await ReferenceConnection(versions).serve(reader)
    if has_fault("transport.stdout:on-exit"):
        print("Goodbye!")


def _switch_on(fault: str) -> None:
    if fault in NAMES:
        switch_on(fault, version=1)
        return
    from conformance.acp.reference.fault_names import v2_faults  # only now, since it reads the catalogue

    if fault not in v2_faults():
        parser.error(f"argument --fault: {fault!r} is none of {', '.join([*NAMES, *v2_faults()])}")
    switch_on(v2_faults()[fault], version=2)


parser = argparse.ArgumentParser(prog="python -m conformance.acp.reference")
parser.add_argument("--fault", action="append", default=[], metavar="ID", help="a requirement to break")
parser.add_argument("--protocol", type=int, choices=(1, 2), help="speak only this version of ACP")
arguments = parser.parse_args()
for name in arguments.fault:
    _switch_on(name)
asyncio.run(_serve([arguments.protocol] if arguments.protocol else [1, 2]))
