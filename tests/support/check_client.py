"""Runs `harness check-client` and its suites for tests."""

import sys

from conformance import ClientCheck
from conformance.acp.catalogue import all_checkable

CLIENT = [sys.executable, "-m", "conformance.acp.clients.reference"]


def reference_client(*options):
    return [*CLIENT, *options, "{agent}", "{prompt}"]


async def judge_client(command, *ids, **settings):
    """The results that a report would list, after the scenarios for `ids`, or else after all."""
    suite = ClientCheck(command, **settings)
    results = await suite.judge(ids or list(all_checkable("client")))
    return {id: result for id, result in results.items() if suite.is_reported(id)}
