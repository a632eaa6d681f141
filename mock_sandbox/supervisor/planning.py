"""What a new sandbox needs first: an engine, its image, and the name of the template to start from."""

import asyncio

from mock_sandbox import state
from mock_sandbox.engines import choose_engine, engine_named
from mock_sandbox.guest.link import LinkChannel
from mock_sandbox.settings import Host, Spec
from mock_sandbox.supervisor.requests import PlanAnswer, PlanRequest
from mock_sandbox.supervisor.snapshots import find_snapshot


async def plan(channel: LinkChannel, request: PlanRequest) -> PlanAnswer:
    """Choose the engine, build its image with progress on `channel`, and look for the template."""
    spec = Spec.model_validate(request["spec"])
    if spec.engine != "process":
        spec = spec.model_copy(update={"engine": await asyncio.to_thread(choose_engine, spec.engine)})
    spec.refuse_unsupported()
    engine = engine_named(spec.engine)
    host = Host.model_validate(request["host"])
    system = await engine.prepare(spec, host, lambda line: channel.post_json({"progress": line}))
    answer: PlanAnswer = {"engine": spec.engine, "image": system if spec.engine == "docker" else None}
    if identity := request.get("identity"):
        parts = (identity, spec.engine, engine.address(), system, spec.home_path, spec.work_path)
        answer["template"] = f"template-{state.digest(*parts, *await engine.template_variant(spec))}"
        answer["ready"] = await find_snapshot(answer["template"]) is not None
    return answer
