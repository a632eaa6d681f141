"""A helper for tasks whose result may never be asked for."""

import asyncio
from typing import Any


def ignore_failure(task: asyncio.Future[Any]) -> None:
    """A done callback that keeps asyncio from logging an exception which nobody retrieves."""
    if not task.cancelled():
        task.exception()
