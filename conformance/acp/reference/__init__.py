"""A small ACP agent that meets every requirement, and breaks any one of them on request.

    python -m conformance.acp.reference [--protocol 1|2] [--fault ID]...

It speaks both versions of ACP unless it is given one. A fault acts only in the version to which its id belongs.
It calls the Anthropic Messages API at `ANTHROPIC_BASE_URL`. The kit starts it many times, so it imports little.
"""
