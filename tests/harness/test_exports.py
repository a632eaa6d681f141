import re
import subprocess
import sys
from pathlib import Path

import harness


def test_type_checkers_see_the_names_that_are_exported():
    declared = re.findall(r"import (\w+) as \1", Path(harness.__file__).read_text())
    assert sorted(declared) == sorted([*harness.__all__, "VercelSandbox"])
    assert all(getattr(harness, name) for name in declared)


def test_libraries_that_few_agents_need_are_not_imported():
    code = "import sys; from harness import HarnessAgent; print({'jsonschema', 'opentelemetry'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_every_name_can_be_imported_at_once_without_the_extras():
    code = "import sys; sys.modules['vercel'] = None; from harness import *; print(HarnessAgent.__name__)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "HarnessAgent\n"
