"""The in-sandbox side: an ACP client behind the bridge protocol."""
