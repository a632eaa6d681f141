"""The adapter for agents that speak the Agent Client Protocol."""
