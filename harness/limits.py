"""Limits on input. Past one of them comes a `LimitError` that names it."""

MIB = 1024 * 1024

FRAME_BYTES = 100 * MIB  # one bridge frame; upstream's peers accept no more
LINE_BYTES = 100 * MIB  # one line of JSON-RPC or of a transcript
NESTING = 200  # levels of JSON
VALUE_NESTING = 190  # levels of a tool's input or result, around which frames and model requests add their own
ATTACHMENTS = 100  # images and files in one prompt
ATTACHMENT_BYTES = 20 * MIB  # of the same, in all
EVENT_LOG_BYTES = 1024 * MIB  # the events of one turn
FILE_BYTES = 1024 * MIB  # a file or a command's output that is read whole; streams have no limit
PROJECT_PATHS = 500_000  # of a folder that is copied into or out of a sandbox, less what is ignored
HISTORY_COMMITS = 20_000  # of a repository that is copied into a sandbox; past it, only the latest go in
HISTORY_BYTES = 256 * MIB  # of the same, by an estimate of its size when packed
SANDBOXES = 256  # running at once under one supervisor
