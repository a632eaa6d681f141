import re
import subprocess
import sys
from pathlib import Path

import harness


def test_type_checkers_see_the_names_that_are_exported():
    declared = re.findall(r"import (\w+) as \1", Path(harness.__file__).read_text())
    assert sorted(declared) == harness.__all__
    assert all(getattr(harness, name) for name in declared)


def test_libraries_that_few_agents_need_are_not_imported():
    code = "import sys; from harness import HarnessAgent; print({'jsonschema', 'opentelemetry'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
