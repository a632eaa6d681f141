"""A relay that dies costs its agent a restart. One that the agent ends does not."""

import os
import signal

import psutil
import pytest

from tests.support.acp import agent_for, report, scripted_acp
from tests.support.engines import eventually
from tests.system.faults.environment import part_of


def answer() -> int:
    return 42


@pytest.mark.parametrize(
    ("number", "tools", "behaviour", "restarted"),
    [
        (signal.SIGKILL, [answer], {}, True),
        (signal.SIGTERM, [answer], {}, False),
        (signal.SIGKILL, [], {}, False),
        (signal.SIGKILL, [answer], {"initialize": {"agentCapabilities": {}}}, False),
    ],
    ids=["killed", "asked to end", "not needed", "the agent cannot be restored"],
)
async def test_the_end_of_a_relay_between_turns(number, tools, behaviour, restarted):
    async with agent_for(scripted_acp(behaviour), tools=tools).create_session() as session:
        before = await report(session)
        relay = part_of(psutil.Process(before["pid"]), "relay")
        bridge, [link] = relay.parent().parent(), relay.net_connections()
        [its_end] = [theirs.fd for theirs in bridge.net_connections() if theirs.raddr == link.laddr]
        path = f"/proc/{bridge.pid}/fd/{its_end}"
        relay.send_signal(number)
        await eventually(lambda: not os.path.lexists(path))  # the bridge has noticed
        after = await report(session)
    assert (after["pid"] != before["pid"], len(after["history"])) == (restarted, 2)
