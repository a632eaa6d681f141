import json

import pytest

from harness.adapters import ACP
from harness.adapters.acp.profile import DUMMY_KEY, Profile
from harness.errors import SettingsError
from tests.support.needs import ROOT

SAMPLE = ROOT / "tests" / "formats" / "profile-v1.toml"


def rules(profile, **env):
    held = {name: "held" if name.endswith(("KEY", "TOKEN")) else value for name, value in env.items()}
    return ACP.from_profile(profile).settings.credential_brokering(env=env, sandbox_env=held, headers={})


def test_bundled_profiles_say_which_are_untested():
    untested = {name for name in Profile.names() if not Profile.load(name).tested}
    assert untested == {"cursor", "grok"}
    assert set(Profile.names()) - untested == {
        "claude",
        "codex",
        "deepagents-acp",
        "gemini",
        "opencode",
        "qwen",
        "vibe",
    }


@pytest.mark.parametrize("name", Profile.names())
def test_aiming_a_profile_takes_nothing_from_the_host_and_keeps_its_template(name):
    profile = Profile.load(name)
    aimed = profile.aimed_at("http://127.0.0.1:9").adapter()
    settings = aimed.settings
    assert (settings.auth, settings.forward_env, settings.credential_env) == ({}, [], None)
    assert settings.provider_authentication is None
    assert "http://127.0.0.1:9" in str(settings.env)
    assert aimed.recipe().identity == profile.adapter().recipe().identity


@pytest.mark.parametrize("source", [*Profile.names(), SAMPLE])
def test_a_written_profile_reads_back_the_same(source, tmp_path):
    profile = Profile.load(source)
    (path := tmp_path / "copy.toml").write_text(profile.to_toml(), "utf-8-sig", newline="\r\n")
    assert Profile.load(path).model_dump() == profile.model_dump()


def test_version_1_opens():
    settings = Profile.load(SAMPLE).aimed_at("https://h").adapter(env={"MORE": "1"}).settings
    env = {"SAMPLE_CONFIG": '{"quiet":true}', "SAMPLE_URL": "https://h/v1", "SAMPLE_KEY": DUMMY_KEY, "MORE": "1"}
    assert (settings.harness_id, settings.env) == ("sample", env)
    assert settings.permission_mode_mapping["allow-reads"] is None
    assert settings.authentication_files(env={}) == [
        {"path": ".sample/note", "content": "Hello"},
        {"path": ".sample/model.json", "content": '{"base":"https://h"}'},
    ]


def test_a_credential_is_swapped_only_where_it_is_meant_to_go():
    [rule] = rules(SAMPLE, SAMPLE_KEY="real", SAMPLE_URL="https://eu.example.com/api")
    [header] = rule.match.headers
    assert (rule.match.host, rule.match.method) == ("eu.example.com", ["POST"])
    assert (header.key.exact, header.value.exact, rule.transform.headers) == ("x-key", "held", {"x-key": "real"})
    assert rules(SAMPLE) == []


@pytest.mark.parametrize(
    ("config", "host"),
    [
        ({}, "api.openai.com"),
        ({"model_providers": {"a": {"base_url": "https://a.example"}}}, "api.openai.com"),
        ({"model_provider": "a.b", "model_providers": {"a.b": {"base_url": "https://a.example"}}}, "a.example"),
    ],
)
def test_codex_is_brokered_at_its_active_provider(config, host):
    [rule] = rules("codex", OPENAI_API_KEY="real", CODEX_CONFIG=json.dumps(config))
    assert (rule.match.host, rule.transform.headers) == (host, {"authorization": "Bearer real"})


def test_a_config_that_is_not_json_is_named():
    with pytest.raises(SettingsError, match="CODEX_CONFIG must hold a JSON object"):
        rules("codex", OPENAI_API_KEY="real", CODEX_CONFIG="model = 1")


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("executable =", "executible =", "unknown key 'executible'; did you mean 'executable'"),
        ("[[credentials]]", "[[credential]]", "unknown key 'credential'; did you mean 'credentials'"),
        ("tools.shell", "tools.bash", "unknown key 'bash'; the keys are shell"),
        ("version = 1", "version = 2", "version 2, newer than 1"),
        ('["SAMPLE_URL"]', "7", "forward_env"),
        ('".sample/note"', '"../note"', "below the agent's home"),
        ("https://api.example.com/v1", "api.example.com", "credentials.0.url"),
    ],
)
def test_a_faulty_profile_names_the_file_and_the_cause(tmp_path, right, wrong, message):
    (path := tmp_path / "mine.toml").write_text(SAMPLE.read_text().replace(right, wrong))
    with pytest.raises(SettingsError, match=f"mine.toml: .*{message}"):
        Profile.load(path)


def test_an_unknown_name_gets_the_nearest_one():
    with pytest.raises(SettingsError, match=r"no profile 'codx'. Did you mean 'codex'\?"):
        ACP.from_profile("codx")


def test_an_override_in_camel_case_replaces_the_profiles_setting():
    adapter = ACP.from_profile("codex", harnessId="mine", modelMapping={"type": "session-model", "path": "id"})
    assert (adapter.harness_id, adapter.settings.model_mapping.path) == ("mine", "id")


def test_a_mistyped_override_gets_the_nearest_keyword():
    with pytest.raises(SettingsError, match="codex: ACP: unknown key 'spawn_erly'; did you mean 'spawn_early'"):
        ACP.from_profile("codex", spawn_erly=False)
