"""`harness check`: what ACP v1 asks of an agent, and the rules and scenarios that judge it."""
