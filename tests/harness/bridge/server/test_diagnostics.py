from harness.bridge.server.diagnostics import Diagnostics


async def test_the_secrets_that_the_bridge_started_with_and_those_of_each_turn_stay_hidden(monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "from-the-environment")
    diagnostics = Diagnostics("demo", print)
    monkeypatch.delenv("SOME_API_KEY")
    diagnostics.configure({"type": "start", "prompt": "", "headers": {"x-team": "from-a-header"}})
    diagnostics.configure({"type": "start", "prompt": ""})
    assert diagnostics.hide_secrets("from-the-environment, from-a-header") == "<hidden>, <hidden>"
