"""What counts as a secret, and the ways in which one may be quoted."""

import json
import shlex
from urllib.parse import quote

import pytest

from harness._util.redaction import Secrets, keep_end, keep_start

VALUE = "k9Qw-7Zr4xLm2"
NAMES = """MY_AUTHORIZATION DB_PASSWD DB_PASS PGPASSWORD PGPASS MYSQL_PWD NPM_AUTH npm_config__auth GITHUB_PAT COOKIE
SENTRY_DSN APIKEY apiKey x-api-key API_KEY_2 API_TOKENS AWS_ACCESS_KEY_ID SLACK_WEBHOOK_URL GPG_PASSPHRASE
ACCESSTOKENVALUE CREDENTIALSJSON APIKEYPROD"""


@pytest.mark.parametrize("name", NAMES.split())
def test_a_value_is_secret_by_its_name(name):
    assert Secrets({name: VALUE}).hide({VALUE: [f"no {VALUE}.", 1]}) == {"<hidden>": ["no <hidden>.", 1]}


@pytest.mark.parametrize("value", ["/abc/Def+12345", "~/x8!Kd92jd", "./Qw7Zr4x"])
def test_a_password_may_look_like_a_path(value):
    assert Secrets({"DB_PASSWD": value}).hide(f"no {value}") == "no <hidden>"


@pytest.mark.parametrize(
    "setting",
    [
        *(
            "PWD=/w/project",
            "OLDPWD=/w/project",
            "PATH=/bin:/sbin",
            "GIT_AUTHOR_NAME=Ada King",
            "AUTH_MODE=password",
        ),
        *("MAX_TOKENS=4096", "MAX_THINKING_TOKENS=100000000", "KEY_SIZE=2048", "TOKENIZERS_PARALLELISM=false"),
        *("SSH_AUTH_SOCK=/x/agent.1", "GIT_ASKPASS=ask-for-it", "KEYBOARD=us-intl", "USE_TOKEN=true", "API_KEY={key}"),
        *("GOOGLE_APPLICATION_CREDENTIALS=/home/ada/key.json", "TOKEN_URL=https://example.com/token"),
        *("DB_PASSWORD_FILE=/run/secrets/db", "SECRETS_DIR=~/secrets", "TOKENIZER=word-piece"),
        *("LS_COLORS=rs=0:*.key=00;90", "REMOTE=ssh://git@example.com:22/a@b", "NOTE=a Bearer authentication"),
    ],
)
def test_an_ordinary_value_stays(setting):
    name, _, value = setting.partition("=")
    assert Secrets({name: value}).hide(setting) == setting


@pytest.mark.parametrize(
    "settings",
    [
        {"DATABASE_URL": f"postgres://ada:{VALUE.replace('-', '%2D')}@db/shop"},
        {"url": f"https://example.com/mcp?v=1&api_key={VALUE}"},
        {"CONNECTION": f"Server=db;Password={VALUE};"},
        {"CONFIG": json.dumps({"provider": {"apiKey": VALUE}})},
        {"COOKIE": f"theme=dark; session={VALUE}"},
        {"headers": {"Authorization": f"bearer {VALUE}"}},
        {"headers": {"x-team": VALUE, "accept": "application/json"}},
        {"headers": [{"name": "X-Team", "value": VALUE}]},
        {"args": ["--token", VALUE]},
        {"args": [f"--api-key={VALUE}"]},
        {"args": ["--header", f"Authorization: Basic {VALUE}"]},
        {"API_KEY": f"{VALUE}\n"},
    ],
)
def test_a_secret_inside_a_setting_is_hidden_when_quoted_alone(settings):
    assert Secrets(settings).hide(f"application/json {VALUE}") == "application/json <hidden>"


@pytest.mark.parametrize(
    "spell",
    [json.dumps, lambda text: json.dumps(json.dumps(text, ensure_ascii=False)), repr, quote, shlex.quote],
)
def test_an_escaped_secret_is_hidden(spell):
    secret = "/pä\"ss\\w'rd 1"
    assert Secrets({"PASSWORD": secret}).hide(spell(secret)).strip("\\\"'") == "<hidden>"


@pytest.mark.parametrize(
    ("variables", "text", "shown"),
    [
        ({"A_KEY": "abcdefgh", "B_KEY": "abcdefgh-ijkl"}, "abcdefgh-ijkl", "<hidden>"),
        ({"A_KEY": "abcdefgh", "B_KEY": "efghijkl"}, "abcdefghijkl", "<hidden>"),
        ({"KEY": VALUE}, keep_start(f"k9Qw {VALUE}", 12), "k9Qw <hidden>…"),
        ({"KEY": VALUE}, keep_end(f"{VALUE} xLm2", 12), "…<hidden> xLm2"),
        ({"KEY": f"BEGIN\n{VALUE * 2}\nEND"}, VALUE * 2, "<hidden>"),
        ({"PASSWORD": "pass"}, "passed with pass", "passed with <hidden>"),
        ({"API_KEY": "1234"}, "1234 of 12345", "<hidden> of 12345"),
        ({"DB_PASS": "abc"}, "abc DB_PASS=abc", "abc <hidden>"),
        (
            {},
            "Bearer abc123def to https://ada:p@ss@example.com/",
            "Bearer <hidden> to https://ada:<hidden>@example.com/",
        ),
    ],
)
def test_overlapping_cut_short_and_unknown_secrets(variables, text, shown):
    assert Secrets(variables).hide(text) == shown
