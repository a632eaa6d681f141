"""`harness chat`: a conversation with an agent."""

import sys
from typing import Any

import click

from mock_sandbox.cli.conversation_options import conversation_options, read_options


@click.command()
@conversation_options
def chat(**options: Any) -> None:
    """Talk with an agent in a sandbox. Through a pipe, each line is one prompt."""
    from mock_sandbox.conversation.chat import chat_until_exit
    from mock_sandbox.conversation.conversation import converse

    sys.exit(converse(read_options(options), chat_until_exit, interactive=True))
