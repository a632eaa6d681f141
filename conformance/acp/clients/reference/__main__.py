"""Runs one prompt with the reference client."""

import argparse
import os
import sys

from conformance.acp.clients.reference.client import run_prompt
from conformance.acp.clients.reference.faults import NAMES, switch_on
from conformance.acp.clients.reference.link import AgentError

parser = argparse.ArgumentParser(prog="python -m conformance.acp.clients.reference")
parser.add_argument("agent", help="the agent's executable")
parser.add_argument("prompt")
parser.add_argument("--protocol", type=int, choices=(1, 2), help="speak only this version; with a fault, its version")
parser.add_argument("--fault", action="append", default=[], choices=NAMES, metavar="ID", help="a requirement to break")
options = parser.parse_args()
switch_on(options.fault)
versions = {2 if name.startswith("v2.") else 1 for name in options.fault} or {1, 2}
try:
    run_prompt(options.agent, options.prompt, {options.protocol} if options.protocol else versions)
except AgentError as error:
    print(f"The prompt failed: {error}", file=sys.stderr, flush=True)
    os._exit(1)
