"""Gives the copy of a project a git history.

The user's `.git` is never copied. `source` reads its branches, tags and index, `selection` chooses the objects that
they reach, `directory` builds a new git directory of those, and `transfer` puts that in the sandbox.
Nothing comes back.
"""
