import pytest

from mock_sandbox import LocalSandbox
from tests.support.contract import SandboxContract
from tests.support.engines import on_every_engine


@on_every_engine
class TestLocalSandbox(SandboxContract):
    @pytest.fixture
    def provider(self, engine):
        return LocalSandbox(engine=engine, ports=[4000])
