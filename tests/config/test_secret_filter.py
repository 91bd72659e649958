"""What counts as a secret."""

import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollick.base import config_files, passwords, yaml_text
from rollick.base.passwords import without_passwords, without_secrets
from rollick.base.secret_values import filled_in, missing_secrets
from rollick.training.provenance import provenance
from support.config_helpers import refusal, resolved, write

# Each <...> marks a secret.
TEXTS = [
    "postgres://me:<hunter22>@db.invalid/x",
    "postgres://me:<two words>@db.invalid/x",
    "at mongodb://me:<a/b@c>@h1:1,h2:2/db now",
    "redis://:<pw>@h",
    "smtp://<me>@corp.invalid:<pw>@h:25",
    "jdbc:mysql://me:<pw>@10.0.0.1/x",
    "https://<ghp_abc>@git.invalid/x.git",
    "nats://<abc>@[::1]:4222",
    "<ghp_4bc1d2e3>@git.invalid/x",
    "https://h/x?a=1&api_key=<k;1>&b=2",
    "https://h/x?key=<abc>&sig=<abc%3D>&X-Amz-Signature=<abc>",
    "mongodb://h/?tls=true&tlsCertificateKeyFilePassword=<pw>&w=1",
    "host=db user=me password=<pw> dbname=x",
    "host=db password='<two words>'",
    "Server=db;Pwd=<{a;b}>;AccountKey=<abc==>;Database=x",
    "sftp:/me:<pw>@h.invalid/x",
    "http//me:<pw>@h.invalid",
    "https:/<token>@h.invalid",
    "https//<token>@h.invalid",
    "me:<p/w>@h.invalid",
    "learner.url=me:<pw>@h",
    "There is no run folder /home/me/s3:/me:<pw>@h.invalid/r.",
    "There is no run folder /home/me/me:<pw>@h.invalid/r.",
    "env.kwargs.access_token=<abc>",
    "env.kwargs={size: 3, api_key: <abc>}",
    "with kwargs ({'apiKey': '<abc>', 'size': 3})",
    '{"password":"<a\\"b>"}',
    "Sent Bearer <abc123.def456>",
    "Authorization: <Basic aGVsbG8=>",
    "X-API-Key: <abc>",
    "env.kwargs.args=['--token', '<abc>'] or --password,<abc>",
    "sim --fast --token <abc> --password '<a b>' --auth --max-tokens abc",
    "https://h/prices?code=AAPL&sort_key=date&maps_key=<4bc1d2e3f4a5b6c7>",
    "http://h:80/runs/a@best s3://b/a@best sftp://me@h:22/a abfs://runs@account.invalid/a",
    "runs/2026-01-01T12:30@best, runs/lr:0.1@1000 and cartpole-20260101-120000@latest.",
    "/home/me1234567@corp.invalid/e.py:make file:///home/me@corp.invalid/runs me@corp.invalid",
    "https://h/x?max_tokens=4096&goal=abc",
    "Write env.kwargs.api_key=... or env.kwargs.api_key.from_env_var=NAME, or env.kwargs.api_key=null.",
    "env.kwargs={api_key: {from_env_var: NAME}}",
    "It refuses the token: try another.",
]


@pytest.mark.parametrize("marked", TEXTS)
def test_a_secret_in_text_is_hidden_and_nothing_else(marked):
    parts = marked.replace(">", "<").split("<")
    text, shown = "".join(parts), "***".join(parts[::2])
    assert without_passwords(text) == without_secrets(text) == without_secrets(shown) == shown


@pytest.mark.parametrize(
    "name",
    [
        "api_key",
        "apiKey",
        "X-API-Key",
        "OPENAI_API_KEY",
        "api_key_2",
        "access_token",
        "hf_token",
        "token",
        "password",
        "db_pass",
        "PGPASSWORD",
        "pwd",
        "client_secret",
        "aws_secret_access_key",
        "credentials",
        "auth",
        "Authorization",
        "webhook_url",
    ],
)
def test_all_text_under_a_secret_key_is_hidden(name):
    values = {"kwargs": {name: "a"}, f"env.kwargs.{name}": {"from": ["a", None], "to": {"inner": "b", "size": 3}}}
    hidden = {"from": ["***", None], "to": {"inner": "***", "size": 3}}
    assert without_secrets(values) == {"kwargs": {name: "***"}, f"env.kwargs.{name}": hidden}
    assert b"hunter22" not in config_files.shared_form(yaml_text.dump({name: "hunter22"}).encode())


def test_other_keys_are_left_alone():
    names = [
        "max_tokens",
        "tokenizer",
        "key",
        "goal_key",
        "pad_token",
        "password_file",
        "secret_door",
        "author",
        "forward_pass",
        "monkey",
    ]
    values = dict.fromkeys(names, "text") | {"token": 50256, "secret": True, "api_key": {"from_env_var": "NAME"}}
    values |= {"obs_key": "robot0_eye_in_hand_image", "auth": "none", "args": ["--auth", "--size", "3"]}
    values |= {"policies": {"token": {"algo": {"name": "ppo"}}}, "net": {"encoders": {"secret": {"id": "mlp"}}}}
    assert without_secrets(values) == values


def test_a_password_of_digits_and_a_key_that_looks_random_are_hidden():
    values = {"password": 123456, "api_key": 123456789012, "openai_key": "sk-4bc1d2e3f4a5b6c7d8e9"}
    assert without_secrets(values) == dict.fromkeys(values, "***")


def test_a_secret_in_a_list_of_arguments_is_hidden_and_put_back():
    values = {"args": ["--password", "hunter22", "--size", "3"]}
    shared = without_secrets(values)
    assert shared == {"args": ["--password", "***", "--size", "3"]}
    assert missing_secrets(shared) == ["args"] and filled_in(shared, values) == values


@given(st.lists(st.sampled_from([*":/@?&=;'\" ,{}.", "://", "http", "me", "token", "a1b2c3d4", "80", "best", "--"])))
def test_a_second_pass_changes_nothing(pieces):
    """Two copies of a run are compared after unequal numbers of passes."""
    once = without_secrets("".join(pieces))
    assert without_secrets(once) == once


def test_a_secret_that_was_read_is_hidden_wherever_a_message_quotes_it():
    passwords.remember({"db": "redis://:p%40ssw0rd@h", "password": "test", "token": "a"})
    assert without_passwords("p@ssw0rd, test, latest, a") == "***, ***, latest, a"


def test_the_stored_command_has_no_secrets(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["my.py", "--api-key", "abc", "env.kwargs.password=a b", "--seed", "3"])
    assert provenance()["command"] == ["my.py", "--api-key", "***", "env.kwargs.password=***", "--seed", "3"]


@pytest.mark.parametrize("password", ["*hunter22", "!hunter22", "&hunter22", "a #b", "@a: b"])
def test_a_password_on_the_command_line_stays_as_it_was_typed(password):
    assert resolved("CartPole-v1", f"env.kwargs.password={password}").env.kwargs == {"password": password}


@pytest.mark.parametrize("password", ["*hunter22", "!hunter22", "@hunter22"])
def test_a_password_that_is_not_valid_yaml_is_not_quoted(password):
    message = refusal(write(f"env:\n  id: CartPole-v1\n  kwargs:\n    password: {password}\n"))
    assert "line 4" in message and "hunter22" not in message
