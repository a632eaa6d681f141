import json
import subprocess
import sys

HARNESS = [sys.executable, "-m", "harness"]


def harness(*arguments, input=""):
    return subprocess.run([*HARNESS, *arguments], input=input, capture_output=True, text=True, timeout=240)


def events(output):
    return [json.loads(line) for line in output.splitlines()]
