import pytest

from dsh_hooks import printable, redact


@pytest.mark.parametrize(
    "secret",
    [
        "sk-proj-Ab3dEf6hIj9kLm2nOp5qRs8t",
        "gsk_0123456789ab",
        "sk-ab****wxyz",
        "fr0m-the-environment",
        "AKIA" + "Q7" * 8,
        "ghp_" + "aB3" * 12,
        "github_pat_" + "11AbC_" * 9,
        "xoxb-" + "1234567890-" * 2 + "aB3" * 8,
        "eyJ" + "hbGciOiJ9" * 2 + ".eyJ" + "zdWIiOiIx" * 2 + "." + "c2ln-_" * 6,
        "-----BEGIN RSA PRIVATE KEY-----" + "\n12: " + "MIIEow+/" * 8 + "\n13: " + "AbCd" * 16,
    ],
)
def test_keys_are_masked(monkeypatch, secret):
    monkeypatch.setenv("MY_RELAY_KEY", "fr0m-the-environment")
    assert redact(f"bad key {secret}.") == "bad key [redacted]."


def test_names_that_only_begin_like_keys_stay():
    text = "hf_dataset_v2_loader.py, sk_buff_head and sk-learn-pipeline"
    assert redact(text) == text


def test_a_password_that_is_a_plain_word_is_not_masked_in_prose(monkeypatch):
    monkeypatch.setenv("POSTGRES_PASSWORD", "postgres")
    assert redact("see docker/postgres/init.sql") == "see docker/postgres/init.sql"


@pytest.mark.parametrize(
    ("place", "secret"),
    [
        ("DB_PASSWORD={} make", "hunter"),
        ("mysql --password={} db", "hunter"),
        ('{{"password": "{}"}}', "correct horse"),
        ("  password: {}\n", "hunter2!"),
        ("aws_secret_access_key = {}\n", "wJal/K7MD+bPxR" * 3),
        ("export CLIENT_SECRET='{}'", "no-digits-here"),
        ("https://host/x?access_token={}&page=2", "a1b2c3d4" * 3),
        ("x-api-key: {}\n", "a1b2c3d4" * 3),
        ("postgres://{}@db/app", "me:p@ss"),
        ("Authorization: Basic {}", "bWU6aHVudGVyMg=="),
    ],
)
def test_a_credential_is_known_by_its_place(place, secret):
    assert redact(place.format(secret)) == place.format("[redacted]")


@pytest.mark.parametrize(
    "code",
    [
        "connect(password=password, token=token, max_tokens=4096)",
        "password = hashlib.sha256(raw)",
        "password: string",
        'PASSWORD="$DB_PASSWORD" API_KEY=${KEY} PRIVATE_KEY=/etc/ssl/key.pem',
        "sort_key = 'created_at_2024_descending'",
        "token = self.tokens[position + 1]",
        "http://localhost:8080/@scope/package",
    ],
)
def test_code_that_only_mentions_credentials_stays(code):
    assert redact(code) == code


@pytest.mark.parametrize("placeholder", ["anything", "not-needed", "Placeholder", "12345678"])
def test_a_placeholder_for_a_key_is_not_masked_in_prose(monkeypatch, placeholder):
    monkeypatch.setenv("OPENAI_API_KEY", placeholder)
    assert redact(f"Say {placeholder} twice.") == f"Say {placeholder} twice."


def test_a_password_in_a_url_is_masked():
    assert redact("redis://me:hunter2@db:6379") == "redis://[redacted]@db:6379"


def test_printable_text_is_one_short_line_with_no_controls():
    assert printable("a\x1b[2J\r\nb\u202ec") == "a [2J b c"
    assert printable("中" * 1000, 10) == "中" * 5 + "…" + "中" * 4
