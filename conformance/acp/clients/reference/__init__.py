"""A small, correct ACP client for v1 and v2, with a fault for each requirement that can be switched on.

    harness check-client -- python -m conformance.acp.clients.reference --fault client.fs.range {agent} {prompt}

It is started once for each scenario, so it uses little but the standard library.
"""
