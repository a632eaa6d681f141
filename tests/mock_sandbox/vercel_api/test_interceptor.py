"""The folder in which an interceptor keeps its socket and certificates."""

from pathlib import Path
from tempfile import TemporaryDirectory

from mock_sandbox import VercelApi, state
from mock_sandbox.vercel_api.interceptor import Interceptor
from mock_sandbox.vercel_api.outside import Outside


async def test_a_killed_servers_folder_is_removed_and_a_running_servers_is_not():
    api = VercelApi(engine="process")
    async with Interceptor(api, Outside({})) as running:
        with TemporaryDirectory(prefix="serve-", dir=state.runtime_folder()) as name:
            (Path(name) / running.socket_path.name).touch()
            async with Interceptor(api, Outside({})):
                assert (running.socket_path.exists(), Path(name).exists()) == (True, False)
    assert list(state.runtime_folder().glob(running.folder.name)) == []
