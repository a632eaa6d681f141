"""Copies a user's folder into a sandbox, and brings the agent's changes back. `project.py` states the promises."""

from harness.sandbox.project.project import Project
from harness.sandbox.project.report import PathChange, TransferReport

__all__ = ["PathChange", "Project", "TransferReport"]
