"""LangChain's Deep Agents, run inside the bridge process."""
