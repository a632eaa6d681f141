"""A small ACP agent that meets every requirement, and breaks any one of them on request.

    python -m conformance.acp.reference [--fault ID]...

It calls the Anthropic Messages API at `ANTHROPIC_BASE_URL`. The kit starts it many times, so it imports little.
"""
