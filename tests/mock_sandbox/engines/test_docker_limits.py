"""What a container gets from the engine that runs it: its limits, and not its variables."""

import aiohttp
import pytest

from harness.errors import CapabilityUnsupportedError
from mock_sandbox import LocalSandbox, VercelApi
from mock_sandbox.engines.docker_findings import findings
from tests.support.programs import containers_of


async def test_limits_bind_the_workload_and_the_sandbox_lives_on_or_they_are_refused(info):
    provider = LocalSandbox(engine="docker", memory_mb=100, processes=20, cpus=1)
    assert next(finding.works for finding in findings() if finding.subject == "docker limits") != bool(info.unenforced)
    if info.unenforced:
        with pytest.raises(CapabilityUnsupportedError, match=r"cannot enforce .*cgroup"):
            await provider.create_session()
        return
    async with provider.create_session() as box:
        assert (await box.run("python3 -c 'b\"x\" * 400_000_000'")).exit_code == 137
        threads = "import _thread, time; [_thread.start_new_thread(time.sleep, (9,)) for _ in range(40)]"
        assert "can't start new thread" in (await box.run(f"python3 -c '{threads}'")).stderr
        assert (await box.run("echo alive")).stdout == "alive\n"


async def test_more_cpus_than_the_engine_has_means_all_of_them(api, info, own_home):
    if "cpus" in info.unenforced:
        pytest.skip("this engine has no CPU limit")
    cores = api.info()["NCPU"]
    async with LocalSandbox(engine="docker", cpus=cores + 2).create_session():
        assert containers_of(own_home)[0]["HostConfig"]["NanoCpus"] == cores * 10**9


async def test_a_vercel_sandbox_gets_the_size_that_the_engine_can_give(api, info, own_home):
    async with VercelApi(engine="docker", temporary=True) as server:
        headers = {"authorization": f"Bearer {server.token}"}
        async with aiohttp.ClientSession(server.url, headers=headers) as session:
            by_default = await session.post("/v2/sandboxes", json={})
            chosen = await session.post("/v2/sandboxes", json={"resources": {"vcpus": 32}})
            assert by_default.ok
            if "cpus" in info.unenforced:
                assert "cannot enforce cpus" in await chosen.text()
            else:
                largest = max(container["HostConfig"]["NanoCpus"] for container in containers_of(own_home))
                assert chosen.ok and largest == min(32, api.info()["NCPU"]) * 10**9


async def test_the_engines_own_proxy_is_not_in_a_container(api, own_home):
    """CI starts Podman with a proxy's password in its environment."""
    async with LocalSandbox(engine="docker").create_session() as box:
        assert "_proxy" not in (await box.run("env")).stdout.lower()
        assert "_proxy" not in str(containers_of(own_home)[0]["Config"]["Env"]).lower()
