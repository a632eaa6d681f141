"""The faults that can be switched on. Each is named for the requirement that it breaks, with `:` before a variant."""

_SHARED = """
    transport.stdin transport.stdin:flood transport.utf8 rpc.envelope rpc.response-id rpc.notification-reply
    rpc.request-id rpc.answers rpc.answers:exit rpc.answers:id-0 rpc.unknown-method schema.valid schema.custom-fields
    extension.prefix extension.unknown-notification extension.trace-keys path.absolute path.absolute:mcp
    initialize.first initialize.unsupported initialize.unsupported:stays initialize.info
    capability.methods capability.session-settings capability.mcp capability.content capability.served
    auth.method auth.terminal auth.unasked-terminal session.known session.system-prompt list.cursor list.cursor:no-end
    turn.end turn.updates plan.unknown-removal elicitation.unknown-completion elicitation.form elicitation.url
    permission.served permission.option cancel.permissions cancel.permissions:silent cancel.late-updates
    config.unknown-category config.unknown-type
"""
_ONLY_1 = """
    initialize.version initialize.capabilities load.system-prompt config.over-modes cancel.request
    fs.read fs.range fs.write fs.create fs.create:silent
    terminal.create terminal.create:never-runs terminal.args terminal.env terminal.cwd terminal.output
    terminal.exit-status terminal.exit-status:early terminal.limit terminal.limit:keeps-front terminal.boundary
    terminal.kill terminal.kill:forgets terminal.release terminal.release:remembers
    fs.read:strips fs.write:skips-empty terminal.create:same-id terminal.env:refuses terminal.output:no-stderr
    terminal.output:splits terminal.exit-status:killed terminal.kill:queues turn.updates:long-line
"""
_ONLY_2 = """
    resume.system-prompt resume.cwd close.not-found prompt.not-empty prompt.retry-key turn.end:closes turn.end:soon
    turn.unknown-values tool.cancel diff.without-patch permission.served:no-subject extension.prefix:sign-in
"""

NAMES = (
    *(f"client.{name}" for name in (_SHARED + _ONLY_1).split()),
    *(f"v2.client.{name}" for name in (_SHARED + _ONLY_2).split()),
)

_switched_on: set[str] = set()


def switch_on(names: list[str]) -> None:
    """Have the client misbehave in these ways from now on."""
    _switched_on.update(name.partition("client.")[2] for name in names)


def has_fault(name: str) -> bool:
    """Whether a fault is on. It is named without `client.` and `v2.`."""
    return name in _switched_on
