"""The agent that a client under test talks to, and the two ways of driving a client."""
