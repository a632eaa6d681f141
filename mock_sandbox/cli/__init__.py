"""Subcommands of `harness`. `--help` imports them all, so each imports its machinery only when it runs."""
