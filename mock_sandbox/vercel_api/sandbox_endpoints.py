"""The endpoints for sandboxes, the life of their sessions, and snapshots."""

from aiohttp import web

from harness._util.json_values import JsonObject
from mock_sandbox.vercel_api import snapshots
from mock_sandbox.vercel_api.errors import not_supported
from mock_sandbox.vercel_api.inputs import (
    CreateRequest,
    ExtendTimeoutRequest,
    ForkRequest,
    SnapshotRequest,
    UpdateSandboxRequest,
)
from mock_sandbox.vercel_api.messages import REGISTRY, SANDBOXES, body_of, flag, listing_of, reply
from mock_sandbox.vercel_api.paging import page
from mock_sandbox.vercel_api.policy import ApiPolicy
from mock_sandbox.vercel_api.records import ApiSandbox, ApiSnapshot

routes = web.RouteTableDef()

_BASE = "/v2/sandboxes"
SESSION = _BASE + "/sessions/{session}"
_SANDBOX = _BASE + "/{name}"
_DEFAULT_RUNTIME_OF_V2 = "node24"


def _full_view(sandbox: ApiSandbox) -> JsonObject:
    return {"sandbox": sandbox.view(), "session": sandbox.session_view(), "routes": sandbox.routes_view()}


@routes.post("/v3/sandboxes")
@routes.post(_BASE)
async def _create(request: web.Request) -> web.Response:
    sandboxes = request.app[SANDBOXES]
    body = await body_of(request, CreateRequest)
    if request.path.endswith(_BASE) and not (body.runtime or body.image):
        body = body.model_copy(update={"runtime": _DEFAULT_RUNTIME_OF_V2})
    sandbox = await sandboxes.shielded(sandboxes.create(body))
    return reply(_full_view(sandbox))


@routes.get(_BASE)
async def _list_sandboxes(request: web.Request) -> web.Response:
    listing = listing_of(request)
    found = [one for one in request.app[REGISTRY].all() if one.name.startswith(listing.name_prefix)]
    if listing.tags:
        key, _, value = listing.tags.partition(":")
        found = [one for one in found if one.options.tags.get(key) == value]
    return reply(page("sandboxes", (one.view() for one in found), listing))


@routes.get(_BASE + "/sessions")
async def _list_sessions(request: web.Request) -> web.Response:
    listing = listing_of(request)
    views: list[JsonObject] = []
    for sandbox in request.app[REGISTRY].all():
        if listing.name in (None, sandbox.name):
            views += map(sandbox.session_view, sandbox.sessions)
    return reply(page("sessions", views, listing))


@routes.get(SESSION)
async def _get_session(request: web.Request) -> web.Response:
    sandbox, session = request.app[REGISTRY].find_session(request.match_info["session"])
    exposed = sandbox.routes_view() if session is sandbox.session else []
    return reply({"session": sandbox.session_view(session), "routes": exposed})


@routes.post(SESSION + "/stop")
async def _stop(request: web.Request) -> web.Response:
    sandboxes = request.app[SANDBOXES]
    session_id = request.match_info["session"]
    sandbox = await sandboxes.shielded(sandboxes.stop(session_id))
    session = next(one for one in sandbox.sessions if one.id == session_id)
    views = {"session": sandbox.session_view(session), "sandbox": sandbox.view()}
    saved = next((one for one in snapshots.taken_of(sandbox) if one.source_session_id == session_id), None)
    if saved:
        views["snapshot"] = saved.view()
    return reply(views)


@routes.post(SESSION + "/extend-timeout")
async def _extend_timeout(request: web.Request) -> web.Response:
    body = await body_of(request, ExtendTimeoutRequest)
    running = request.app[REGISTRY].find_running(request.match_info["session"])
    running.extend_timeout(body.duration)
    return reply({"session": running.sandbox.session_view()})


@routes.post(SESSION + "/network-policy")
async def _set_network_policy(request: web.Request) -> web.Response:
    sandboxes = request.app[SANDBOXES]
    body = UpdateSandboxRequest(network_policy=await body_of(request, ApiPolicy))
    name = request.app[REGISTRY].find_running(request.match_info["session"]).sandbox.name
    sandbox = await sandboxes.shielded(sandboxes.update(name, body))
    return reply({"session": sandbox.session_view()})


@routes.post(SESSION + "/snapshot")
async def _take_snapshot(request: web.Request) -> web.Response:
    sandboxes = request.app[SANDBOXES]
    body = await body_of(request, SnapshotRequest)
    sandbox = await sandboxes.shielded(sandboxes.snapshot(request.match_info["session"], body.expiration))
    snapshot = snapshots.find(sandbox.current_snapshot_id or "")
    return reply({"snapshot": snapshot.view(), "session": sandbox.session_view()})


@routes.get(_BASE + "/snapshots")
async def _list_snapshots(request: web.Request) -> web.Response:
    listing = listing_of(request)
    found = (one.view() for one in ApiSnapshot.all() if listing.name in (None, one.sandbox_name))
    return reply(page("snapshots", found, listing))


@routes.get(_BASE + "/snapshots/tree")
async def _snapshot_tree(request: web.Request) -> web.Response:
    return reply(snapshots.tree(listing_of(request)))


@routes.get(_BASE + "/snapshots/{snapshot}")
async def _get_snapshot(request: web.Request) -> web.Response:
    return reply({"snapshot": snapshots.find(request.match_info["snapshot"]).view()})


@routes.delete(_BASE + "/snapshots/{snapshot}")
async def _delete_snapshot(request: web.Request) -> web.Response:
    snapshot = snapshots.find(request.match_info["snapshot"])
    await request.app[SANDBOXES].shielded(snapshots.delete(snapshot))
    return reply({"snapshot": snapshot.view()})


@routes.route("*", "/v1/drives{rest:.*}")
@routes.route("*", _BASE + "/drives")
@routes.route("*", _BASE + "/drives/{rest:.*}")
async def _drives(request: web.Request) -> web.Response:
    raise not_supported("Drives")


@routes.get(_SANDBOX)
async def _get_sandbox(request: web.Request) -> web.Response:
    sandboxes = request.app[SANDBOXES]
    name = request.match_info["name"]
    if not flag(request, "resume"):
        sandbox = await request.app[REGISTRY].find_after_changes(name)
        return reply({**_full_view(sandbox), "resumed": False})
    sandbox, resumed = await sandboxes.shielded(sandboxes.resume(name))
    return reply({**_full_view(sandbox), "resumed": resumed})


@routes.patch(_SANDBOX)
async def _update(request: web.Request) -> web.Response:
    sandboxes = request.app[SANDBOXES]
    body = await body_of(request, UpdateSandboxRequest)
    sandbox = await sandboxes.shielded(sandboxes.update(request.match_info["name"], body))
    return reply({"sandbox": sandbox.view(), "routes": sandbox.routes_view()})


@routes.delete(_SANDBOX)
async def _delete(request: web.Request) -> web.Response:
    sandboxes = request.app[SANDBOXES]
    with_orphans = flag(request, "deleteOrphanSnapshots")
    sandbox = await sandboxes.shielded(sandboxes.delete(request.match_info["name"], with_orphans=with_orphans))
    return reply({"sandbox": sandbox.view()})


@routes.post(_SANDBOX + "/fork")
async def _fork(request: web.Request) -> web.Response:
    sandboxes = request.app[SANDBOXES]
    body = await body_of(request, ForkRequest)
    sandbox = await sandboxes.shielded(sandboxes.fork(request.match_info["name"], body))
    return reply(_full_view(sandbox))
