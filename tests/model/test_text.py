import pytest

from dsh_hooks import printable, redact


@pytest.mark.parametrize(
    "secret",
    [
        "sk-proj-Ab3dEf6hIj9kLm2nOp5qRs8t",
        "gsk_0123456789ab",
        "sk-ab****wxyz",
        "fr0m-the-environment",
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


def test_a_password_in_a_url_is_masked():
    assert redact("redis://me:hunter2@db:6379") == "redis://[redacted]@db:6379"


def test_printable_text_is_one_short_line_with_no_controls():
    assert printable("a\x1b[2J\r\nb\u202ec") == "a [2J b c"
    assert printable("中" * 1000, 10) == "中" * 5 + "…" + "中" * 4
