"""Every Python example in the manual runs, and every link in it leads somewhere."""

import os
import re
import subprocess
import sys

import pytest

from tests.support.engines import need_isolating_engine
from tests.support.needs import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = [
    pytest.param(code, id=f"{page.name}-{number}", marks=[pytest.mark.slow] if "Check(" in code else [])
    for page in PAGES
    for number, code in enumerate(re.findall(r"(?ms)^```python\n(.*?)^```", page.read_text()), 1)
]


@pytest.mark.parametrize("code", EXAMPLES)
def test_example_runs(code, tmp_path):
    if re.search(r"LocalSandbox\((?!engine=)|sandbox_provider", code):
        need_isolating_engine()
    script = tmp_path / "test_example.py"
    script.write_text(code)
    runner = ["-m", "pytest", "-q"] if re.search(r"(?m)^(async )?(def )?test_", code) else []
    done = subprocess.run([sys.executable, *runner, script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not os.path.exists(page.parent / target)] == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_the_readme_shows_the_offline_example_as_it_is():
    code = (ROOT / "examples/offline.py").read_text().split("\n\n", 1)[1]
    assert f"```python\n{code}```" in (ROOT / "README.md").read_text()
