"""How the host itself reaches a server: directly, or through the proxy that its variables name."""
