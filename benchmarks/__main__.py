"""`python -m benchmarks [NAME...]` takes all measures, or the named ones, and writes build/bench.json."""

import asyncio
import json
import sys

from benchmarks import cassettes, deep_agents, growth, sandboxes, versus_upstream
from benchmarks.setting import BUILD
from mock_sandbox import engine_problem


async def main(names: list[str]) -> None:
    measures = [*versus_upstream.MEASURES, *deep_agents.MEASURES, *growth.MEASURES]
    if problem := engine_problem("docker"):
        print(f"Leaving out the Docker measures: {problem}")
    else:
        measures += [*sandboxes.DOCKER_MEASURES, *versus_upstream.DOCKER_MEASURES, *growth.DOCKER_MEASURES]
    measures += cassettes.MEASURES  # last, as their long conversations leave this process large
    if unknown := set(names) - {measure.name for measure in measures}:
        sys.exit(f"No such measure: {', '.join(sorted(unknown))}")
    results = {}
    print(f"{'':<24}{'ours':>12}{'baseline':>12}  {'unit':<9}{'ratio':>8}{'target':>8}")
    for measure in measures:
        if not names or measure.name in names:
            results[measure.name] = row = await measure.take()
            figures = f"{row['ours']:>12,.2f}{row['baseline']:>12,.2f}  {measure.unit:<9}"
            verdict = "" if row["ratio"] >= measure.target else "  missed"
            print(f"{measure.name:<24}{figures}{row['ratio']:>8.2f}{measure.target:>8.3g}{verdict}", flush=True)
    BUILD.mkdir(exist_ok=True)
    (BUILD / "bench.json").write_text(json.dumps(results, indent=2))


asyncio.run(main(sys.argv[1:]))
