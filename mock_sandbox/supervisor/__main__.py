"""Runs a supervisor on the listening socket that is its standard input."""

import asyncio
import socket
import threading

from mock_sandbox.guest.processes import allow_many_files
from mock_sandbox.supervisor.server import Supervisor

allow_many_files()
# Python 3.11 waits for each guest in a thread, and the usual 8 MiB each would pass a cap on memory.
threading.stack_size(2 << 20)
asyncio.run(Supervisor(socket.socket(fileno=0)).serve())
