"""The one program in a sandbox. It carries commands, files, ports, DNS and outbound connections over its stdio.

It runs on the sandbox's own Python, 3.9 or later, so it uses the standard library and relative imports only.
"""
