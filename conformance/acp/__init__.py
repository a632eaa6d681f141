"""`harness check`: what ACP v1 asks of an agent, and the rules and scenarios that judge it.

A *requirement* is an entry of the `catalogue`. A *scenario* (in `scenarios/`) drives a running agent, with the
machinery in `live/`. A *rule* (in `rules/`) reads the `traffic` of a scenario or of a saved log. Both produce
`findings`, which `verdicts` turns into one result for each requirement. The agent in `reference/` tests the kit itself.
"""
