import subprocess
import sys

from tests.support.engines import need_isolating_engine
from tests.support.needs import ROOT


def test_the_example_adapter_runs_a_turn():
    need_isolating_engine()
    output = subprocess.check_output([sys.executable, ROOT / "examples/custom_adapter/main.py"], text=True)
    assert output == "HELLO! THERE! \n"
