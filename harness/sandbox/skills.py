"""Skills, and keeping a sandbox's copy of them up to date."""

from harness.models import Settings


class SkillFile(Settings):
    path: str
    content: str


class Skill(Settings):
    name: str
    description: str
    content: str
    files: list[SkillFile] | None = None
