"""The user's login for one registry. Only that registry's credential helper is asked, and it may fail."""

import json
import subprocess
from typing import Any, NamedTuple

from docker.auth import INDEX_NAME, INDEX_URL, TOKEN_USERNAME, AuthConfig, load_config, resolve_repository_name

HELPER_SECONDS = 30


class Login(NamedTuple):
    """With no `credentials` a pull is anonymous, which is enough for most images."""

    server: str
    credentials: dict[str, Any]
    problem: str = ""
    """How the helper failed, and what to do about it."""


def login_for(image: str) -> Login:
    """The login for the registry that has `image`."""
    registry, _ = resolve_repository_name(image)
    return _login_at(load_config(), registry)


def failing_helpers() -> list[str]:
    """Try each helper that Docker's config.json names, on one of its registries."""
    config = load_config()
    registries = {config.get_credential_store(registry): registry for registry in (*config.cred_helpers, INDEX_NAME)}
    return list(filter(None, (_login_at(config, registry).problem for registry in registries.values())))


def _login_at(config: AuthConfig, registry: str) -> Login:
    server = INDEX_URL if registry == INDEX_NAME else registry
    stored = AuthConfig({"auths": config.auths}).resolve_authconfig(registry) or {}
    helper = config.get_credential_store(registry)
    if not helper:
        return Login(server, stored)
    program = f"docker-credential-{helper}"
    try:
        return Login(server, _ask(program, server) or stored)
    except FileNotFoundError:
        cause = "it is not on the PATH"
    except subprocess.CalledProcessError as error:
        cause = " ".join((error.stderr or error.stdout).split())[-200:] or f"exit code {error.returncode}"
    except subprocess.TimeoutExpired:
        cause = f"no answer in {HELPER_SECONDS} seconds"
    except OSError as error:
        cause = str(error)
    except (ValueError, KeyError, TypeError):
        cause = "its answer is not a login"
    remedy = "Log in again, or take it out of credsStore or credHelpers in Docker's config.json."
    return Login(server, stored, f"The credential helper {program} failed for {registry} ({cause}). {remedy}")


def _ask(program: str, server: str) -> dict[str, str]:
    """The SDK's own way has no time limit, and drops what the helper says on stderr."""
    done = subprocess.run([program, "get"], input=server, capture_output=True, text=True, timeout=HELPER_SECONDS)
    if done.returncode and "credentials not found" in done.stdout:
        return {}
    done.check_returncode()
    answer = json.loads(done.stdout)
    name, secret = answer["Username"], answer["Secret"]
    if not secret:
        return {}
    login = {"identitytoken": secret} if name == TOKEN_USERNAME else {"username": name, "password": secret}
    return {"serveraddress": server, **login}
