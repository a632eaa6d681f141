import os

import docker
import pytest

from mock_sandbox.engines import docker_client, engine_named
from mock_sandbox.engines.docker_info import info_of
from mock_sandbox.gateway import host_environment
from mock_sandbox.settings import Host, Spec
from tests.support.engines import need_engine


@pytest.fixture
def api():
    need_engine("docker")
    with docker.APIClient(docker_client.address()) as api:
        yield api


@pytest.fixture
def info(api):
    return info_of(api)


@pytest.fixture
async def default_image(api):
    """Its id. It is built if need be."""
    host = Host(base_image=os.environ.get("HARNESS_BASE_IMAGE"), environment=host_environment())
    return await engine_named("docker").prepare(Spec(), host, print)
