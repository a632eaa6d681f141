import asyncio
import socket

from mock_sandbox.supervisor.server import Supervisor

asyncio.run(Supervisor().serve(socket.socket(fileno=0)))
