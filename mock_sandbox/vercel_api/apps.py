"""The environment that aims an unmodified Node, Bun or Python app at the server."""

import json
import os
import re
import shlex
import shutil
from collections.abc import Iterable, Mapping, MutableMapping
from pathlib import Path

from harness.adapters.acp.profile import DUMMY_KEY, Scripted
from mock_sandbox.gateway import CA_VARIABLES
from mock_sandbox.vercel_api.interceptor import API_HOSTS, Interceptor
from mock_sandbox.vercel_api.server import PROJECT_ID, TEAM_ID

MODEL_HOSTS = (*Scripted().hosts, "ai-gateway.vercel.sh")

_PRELOAD = Path(__file__).with_name("preload")
_PLAN = "HARNESS_VERCEL_REDIRECT"
_OWN = "HARNESS_OWN_"  # before a name: the value that the user had, where the plan must not tell it
_TOKEN_VARIABLES = ("VERCEL_TOKEN", "VERCEL_OIDC_TOKEN")
_MODEL_SETTINGS = re.compile(r"(ANTHROPIC|OPENAI|CODEX|GEMINI|GOOGLE|AI_GATEWAY|CLAUDE)_\w*(KEY|TOKEN|BASE_URL|BASE)")
_NODE_LAUNCHER = """\
#!{shell}
case $NODE_OPTIONS in *{option}*) ;; *) export NODE_OPTIONS={option}" $NODE_OPTIONS" ;; esac
PATH=$(set -f; IFS=:; for folder in $PATH; do [ "$folder" = {folder} ] || printf %s: "$folder"; done)
PATH=${{PATH%:}}
exec node "$@"
"""


def app_variables(interceptor: Interceptor, inherited: Mapping[str, str]) -> dict[str, str]:
    """What to set on top of `inherited`. One of them tells the preloads how to set the rest again for a child."""
    api = interceptor.api
    proxy = _proxy_variables(interceptor)
    trust = _trust_variables(interceptor)
    lists = _preloads(interceptor)
    extended_lists = {}
    for name, (ours, separator) in lists.items():
        extended_lists[name] = separator.join(filter(None, (ours, inherited.get(name))))
    plan = {
        "url": api.url,
        "token": api.token,
        "socket": str(interceptor.socket_path),
        "hosts": API_HOSTS,
        "proxy": proxy,
        "trust": trust,
        "lists": lists,
        "launchers": _write_node_launcher(interceptor, lists["NODE_OPTIONS"][0], inherited),
        "before": {name: inherited.get(name) for name in (*proxy, *trust, *lists)},
    }
    return {
        **dict.fromkeys(_TOKEN_VARIABLES, api.token),
        "VERCEL_OIDC_TOKEN_FILE": "",
        "VERCEL_TEAM_ID": TEAM_ID,
        "VERCEL_PROJECT_ID": PROJECT_ID,
        "HARNESS_VERCEL_URL": api.url,
        "HARNESS_VERCEL_TOKEN": api.token,
        **proxy,
        **trust,
        **extended_lists,
        _PLAN: json.dumps(plan),
    }


def with_launchers(env: Mapping[str, str]) -> dict[str, str]:
    """`env` with our `node` launcher at the front of PATH, for an app that ends with the server.

    A shell does not get this PATH, as it would outlast the launcher's folder.
    """
    launchers = json.loads(env[_PLAN])["launchers"]
    return {**env, "PATH": os.pathsep.join([launchers, env.get("PATH", os.defpath)])}


def export_lines(variables: Mapping[str, str]) -> list[str]:
    """Commands that give a shell `variables`. They hold no login of the user's proxy: the shell saves its own."""
    plan = json.loads(variables[_PLAN])
    secret = [name for name in plan["proxy"] if "@" in (plan["before"][name] or "")]
    plan["before"] |= dict.fromkeys(secret)
    shown = {**variables, _PLAN: json.dumps(plan)}
    saving = [f'export {_OWN}{name}="${{{_OWN}{name}-${{{name}-}}}}"' for name in secret]
    return saving + [f"export {name}={shlex.quote(value)}" for name, value in shown.items()]


def undo_redirect(env: MutableMapping[str, str]) -> None:
    """Take out what an earlier server had a shell export. Its proxy and its files may be gone."""
    for name, value in json.loads(env.pop(_PLAN, "{}")).get("before", {}).items():
        value = env.pop(_OWN + name, None) or value
        if value is None:
            env.pop(name, None)
        else:
            env[name] = value


def _proxy_variables(interceptor: Interceptor) -> dict[str, str]:
    """They reach what no preload can: Bun's own fetch, an isolated Python, and programs in other languages."""
    entries = interceptor.outside.proxies.unproxied
    hosts = (*API_HOSTS, "harness-local-1.vercel.run")
    kept = [entry for entry in entries if not _covers_any(entry, hosts)]
    variables = {"https_proxy": interceptor.proxy_url, "no_proxy": ",".join(["127.0.0.1", "localhost", *kept])}
    if "*" in entries:  # without that entry, these would come into force
        variables |= {"http_proxy": "", "all_proxy": ""}
    return variables | {name.upper(): value for name, value in variables.items()}


def _covers_any(entry: str, hosts: Iterable[str]) -> bool:
    """Whether any client would take an entry of `NO_PROXY` to apply to one of them. Some only compare the ends."""
    name = entry.lower().rpartition("://")[2].partition(":")[0].strip("*.")
    if not name:
        return entry == "*"
    return any(host.endswith(name) for host in hosts)


def _trust_variables(interceptor: Interceptor) -> dict[str, str]:
    """Writes bundles that have the interceptor's CA besides all that was trusted before."""
    outside = interceptor.outside
    usual = outside.default_bundle()
    bundles = {
        "SSL_CERT_FILE": usual,
        "REQUESTS_CA_BUNDLE": outside.bundle_in("CURL_CA_BUNDLE") or usual,
        "NODE_EXTRA_CA_CERTS": b"",
    }
    for name in CA_VARIABLES:
        if own := outside.bundle_in(name):
            bundles[name] = own
    for name, bundle in bundles.items():
        (interceptor.folder / f"{name}.pem").write_bytes(interceptor.authority.pem + bundle)
    return {name: str(interceptor.folder / f"{name}.pem") for name in bundles}


def _preloads(interceptor: Interceptor) -> dict[str, tuple[str, str]]:
    """For each variable that holds a list, our entry and the separator."""
    script = interceptor.folder / "preload.cjs"  # Bun takes no path that needs quoting
    script.symlink_to(_PRELOAD / "node.cjs")
    quoted = re.sub(r'[\\"]', r"\\\g<0>", str(_PRELOAD / "node.cjs"))
    return {
        "NODE_OPTIONS": (f'--require "{quoted}"', " "),
        "BUN_OPTIONS": (f"--preload={script}", " "),
        "PYTHONPATH": (str(_PRELOAD), os.pathsep),
    }


def _write_node_launcher(interceptor: Interceptor, option: str, inherited: Mapping[str, str]) -> str:
    """A folder for PATH, whose `node` puts the preload back after a script's `NODE_OPTIONS=...` has replaced it."""
    folder = interceptor.folder / "bin"
    folder.mkdir()
    if shutil.which("node", path=inherited.get("PATH", os.defpath)):
        shell = shutil.which("bash", path=os.defpath) or "/bin/sh"  # dash drops variables with names such as `a-b`
        script = _NODE_LAUNCHER.format(shell=shell, option=shlex.quote(option), folder=shlex.quote(str(folder)))
        (folder / "node").write_text(script)
        (folder / "node").chmod(0o700)
    return str(folder)


def with_dummy_model_keys(env: Mapping[str, str]) -> dict[str, str]:
    """`env` with dummy model keys in place of real ones, and no base URL that would bypass the scripted model."""
    keys = {name: value for name, value in Scripted().env_for("").items() if value == DUMMY_KEY}
    return {**{name: value for name, value in env.items() if not _MODEL_SETTINGS.fullmatch(name)}, **keys}
