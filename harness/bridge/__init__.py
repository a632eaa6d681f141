"""Both ends of the bridge link: `server` runs in the sandbox, `host` in the application."""
