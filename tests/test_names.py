"""A name in the source means one thing."""

import ast
from collections import defaultdict

from tests.support.needs import ROOT


def test_no_two_classes_share_a_name():
    homes = defaultdict(list)
    for package in ("harness", "mock_sandbox", "conformance"):
        for path in (ROOT / package).rglob("*.py"):
            if "sync" in path.relative_to(ROOT).with_suffix("").parts:
                continue  # each of its classes is the blocking form of its namesake
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.ClassDef):
                    homes[node.name].append(str(path.relative_to(ROOT)))
    assert len(homes) > 300
    assert {name: paths for name, paths in homes.items() if len(paths) > 1} == {}
