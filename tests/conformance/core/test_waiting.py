"""Waiting for a condition with a deadline."""

import asyncio
import time

from conformance.core.waiting import Waiter


async def test_one_notification_wakes_every_wait():
    waiter = Waiter()
    state = []
    waits = [asyncio.create_task(wait) for wait in (waiter.until(lambda: state, 30), waiter.until_notified(30))]
    await asyncio.sleep(0)
    assert not any(wait.done() for wait in waits)
    state.append("changed")
    waiter.notify()
    for _ in range(3):  # turns of the event loop, which take far less time than a poll
        await asyncio.sleep(0)
    assert [wait.result() for wait in waits] == [True, True]


async def test_an_earlier_notification_does_not_end_a_wait():
    waiter = Waiter()
    waiter.notify()
    assert not await waiter.until_notified(0.01)


async def test_time_in_which_the_process_did_not_run_is_not_counted():
    loop = asyncio.get_running_loop()
    state = []

    def block():
        time.sleep(0.2)
        loop.call_later(0.01, state.append, "changed")

    loop.call_soon(block)
    assert await Waiter().until(lambda: state, 0.15)
