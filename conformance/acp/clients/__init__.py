"""`harness check-client`: what ACP asks of a client, and the rules and scenarios that judge it.

The client under test starts our agent, which is a relay to the checker (`live/`). A scenario (in `scenarios/`) plays
that agent's part, and a rule (in `rules/`) reads the traffic. The catalogue, findings and verdicts are those of
`harness check`. The client in `reference/` tests the kit itself.
"""
