"""The bridge runtime that every adapter shares. It runs in the sandbox and imports no pydantic, to start quickly."""

from harness.bridge.server.bridge import serve as serve
from harness.bridge.server.driver import Driver as Driver
from harness.bridge.server.turn import Turn as Turn
from harness.bridge.server.turn import TurnAborted as TurnAborted
