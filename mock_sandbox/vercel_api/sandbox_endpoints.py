"""The endpoints for sandboxes, the life of their sessions, and snapshots."""

from aiohttp import web

from harness._util.json_values import JsonObject
from mock_sandbox.vercel_api import snapshots
from mock_sandbox.vercel_api.errors import not_supported
from mock_sandbox.vercel_api.inputs import Create, ExtendTimeoutRequest, Fork, TakeSnapshot, UpdateSandboxRequest
from mock_sandbox.vercel_api.messages import SANDBOXES, body_of, flag, listing_of, reply
from mock_sandbox.vercel_api.paging import page
from mock_sandbox.vercel_api.policy import ApiPolicy
from mock_sandbox.vercel_api.records import ApiSandbox, ApiSnapshot

routes = web.RouteTableDef()

BASE = "/v2/sandboxes"
SESSION = BASE + "/sessions/{session}"
SANDBOX = BASE + "/{name}"


def _whole(sandbox: ApiSandbox) -> JsonObject:
    return {"sandbox": sandbox.view(), "session": sandbox.session_view(), "routes": sandbox.routes_view()}


@routes.post("/v3/sandboxes")
@routes.post(BASE)
async def create(request: web.Request) -> web.Response:
    sandboxes, asked = request.app[SANDBOXES], await body_of(request, Create)
    if request.path.endswith(BASE) and not (asked.runtime or asked.image):
        asked.runtime = "node24"
    return reply(_whole(await sandboxes.apart(sandboxes.create(asked))))


@routes.get(BASE)
async def list_sandboxes(request: web.Request) -> web.Response:
    listing = listing_of(request)
    found = [one for one in request.app[SANDBOXES].all() if one.name.startswith(listing.name_prefix)]
    if listing.tags:
        key, _, value = listing.tags.partition(":")
        found = [one for one in found if one.options.tags.get(key) == value]
    return reply(page("sandboxes", (one.view() for one in found), listing))


@routes.get(BASE + "/sessions")
async def list_sessions(request: web.Request) -> web.Response:
    listing = listing_of(request)
    found = [one for one in request.app[SANDBOXES].all() if listing.name in (None, one.name)]
    return reply(page("sessions", (one.session_view(session) for one in found for session in one.sessions), listing))


@routes.get(SESSION)
async def get_session(request: web.Request) -> web.Response:
    sandbox, session = request.app[SANDBOXES].find_session(request.match_info["session"])
    exposed = sandbox.routes_view() if session is sandbox.session else []
    return reply({"session": sandbox.session_view(session), "routes": exposed})


@routes.post(SESSION + "/stop")
async def stop(request: web.Request) -> web.Response:
    sandboxes, session_id = request.app[SANDBOXES], request.match_info["session"]
    sandbox = await sandboxes.apart(sandboxes.stop(session_id))
    session = next(one for one in sandbox.sessions if one.id == session_id)
    body = {"session": sandbox.session_view(session), "sandbox": sandbox.view()}
    saved = next((one for one in snapshots.taken_of(sandbox) if one.source_session_id == session_id), None)
    return reply(body | {"snapshot": saved.view()} if saved else body)


@routes.post(SESSION + "/extend-timeout")
async def extend_timeout(request: web.Request) -> web.Response:
    sandboxes, asked = request.app[SANDBOXES], await body_of(request, ExtendTimeoutRequest)
    machine = sandboxes.machine(request.match_info["session"])
    sandboxes.extend(machine, asked.duration)
    return reply({"session": machine.sandbox.session_view()})


@routes.post(SESSION + "/network-policy")
async def set_network_policy(request: web.Request) -> web.Response:
    sandboxes, asked = request.app[SANDBOXES], UpdateSandboxRequest(network_policy=await body_of(request, ApiPolicy))
    name = sandboxes.machine(request.match_info["session"]).sandbox.name
    return reply({"session": (await sandboxes.apart(sandboxes.update(name, asked))).session_view()})


@routes.post(SESSION + "/snapshot")
async def take_snapshot(request: web.Request) -> web.Response:
    sandboxes, asked = request.app[SANDBOXES], await body_of(request, TakeSnapshot)
    sandbox = await sandboxes.apart(sandboxes.snapshot(request.match_info["session"], asked.expiration))
    snapshot = snapshots.find(sandbox.current_snapshot_id or "")
    return reply({"snapshot": snapshot.view(), "session": sandbox.session_view()})


@routes.get(BASE + "/snapshots")
async def list_snapshots(request: web.Request) -> web.Response:
    listing = listing_of(request)
    found = (one.view() for one in ApiSnapshot.all() if listing.name in (None, one.sandbox_name))
    return reply(page("snapshots", found, listing))


@routes.get(BASE + "/snapshots/tree")
async def snapshot_tree(request: web.Request) -> web.Response:
    return reply(snapshots.tree(listing_of(request)))


@routes.get(BASE + "/snapshots/{snapshot}")
async def get_snapshot(request: web.Request) -> web.Response:
    return reply({"snapshot": snapshots.find(request.match_info["snapshot"]).view()})


@routes.delete(BASE + "/snapshots/{snapshot}")
async def delete_snapshot(request: web.Request) -> web.Response:
    snapshot = snapshots.find(request.match_info["snapshot"])
    await request.app[SANDBOXES].apart(snapshots.delete(snapshot))
    return reply({"snapshot": snapshot.view()})


@routes.route("*", "/v1/drives{rest:.*}")
@routes.route("*", BASE + "/drives")
@routes.route("*", BASE + "/drives/{rest:.*}")
async def drives(request: web.Request) -> web.Response:
    raise not_supported("Drives")


@routes.get(SANDBOX)
async def get_sandbox(request: web.Request) -> web.Response:
    sandboxes, name = request.app[SANDBOXES], request.match_info["name"]
    if not flag(request, "resume"):
        return reply({**_whole(await sandboxes.find_settled(name)), "resumed": False})
    sandbox, resumed = await sandboxes.apart(sandboxes.resume(name))
    return reply({**_whole(sandbox), "resumed": resumed})


@routes.patch(SANDBOX)
async def update(request: web.Request) -> web.Response:
    sandboxes, asked = request.app[SANDBOXES], await body_of(request, UpdateSandboxRequest)
    sandbox = await sandboxes.apart(sandboxes.update(request.match_info["name"], asked))
    return reply({"sandbox": sandbox.view(), "routes": sandbox.routes_view()})


@routes.delete(SANDBOX)
async def delete(request: web.Request) -> web.Response:
    sandboxes, with_orphans = request.app[SANDBOXES], flag(request, "deleteOrphanSnapshots")
    sandbox = await sandboxes.apart(sandboxes.delete(request.match_info["name"], with_orphans=with_orphans))
    return reply({"sandbox": sandbox.view()})


@routes.post(SANDBOX + "/fork")
async def fork(request: web.Request) -> web.Response:
    sandboxes, asked = request.app[SANDBOXES], await body_of(request, Fork)
    return reply(_whole(await sandboxes.apart(sandboxes.fork(request.match_info["name"], asked))))
