import asyncio
import socket

from mock_sandbox.guest.processes import allow_many_files
from mock_sandbox.supervisor.server import Supervisor

allow_many_files()
asyncio.run(Supervisor().serve(socket.socket(fileno=0)))
