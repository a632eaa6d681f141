"""The MCP server that offers the host's tools to the agent."""
