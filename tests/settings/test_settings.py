import json
from collections.abc import Mapping, Sequence
from typing import Literal

import attrs
import pytest
from attrs import frozen
from hypothesis import given
from hypothesis import strategies as st

from dsh_hooks import SettingsError, bilingual, setting
from dsh_hooks.model.text import chinese
from dsh_hooks.settings.fields import Field, fields_of
from dsh_hooks.settings.reading import read
from dsh_hooks.settings.store import SettingsStore
from dsh_hooks.signals import Waiting
from dsh_hooks.testing import Cut


@frozen
class Sample:
    retry_count: int = setting(3, "Count", minimum=2, maximum=50)
    loud: bool = setting(False, "Loud")
    mode: Literal["auto", "in-place"] = setting("auto", "Mode")
    names: tuple[str, ...] = setting((), "Names")
    url: str = setting("", "URL", secret=True)


def load(home, content=None, row=None):
    if content is not None:
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        (home / "sample.json").write_bytes(data)
    store = SettingsStore(home, {"sample": row or {}})
    return store, store.add("sample", Sample)


def test_saved_values_override_the_row_which_overrides_defaults(tmp_path):
    store, section = load(tmp_path, {"loud": False}, {"retryCount": 9, "loud": True})
    assert section.value == Sample(9, False)
    assert [section.sources[key] for key in ("retryCount", "loud", "mode")] == [
        "patch",
        "saved",
        "default",
    ]
    store.reset("sample")
    assert section.value == Sample(9, True)
    assert not (tmp_path / "sample.json").exists()


def test_plugins_can_share_a_file_that_a_variable_moves(rig, tmp_path, monkeypatch):
    elsewhere = tmp_path / "elsewhere.json"
    elsewhere.write_text('{"migrateThreshold": 7, "globalCooldownMs": 9000}')
    monkeypatch.setenv("DSH_MIGRATE_ON_429_CONFIG", str(elsewhere))
    store = rig.start("coordinator", "migrate-on-429").host.settings
    assert store.section("coordinator").value.global_cooldown_ms == 9000
    store.reset("coordinator")
    assert json.loads(elsewhere.read_text()) == {"migrateThreshold": 7}


def test_an_edit_applies_to_the_next_decision(rig):
    rig.start("reconnect").provider.script(*[Cut()] * 8)
    session = rig.send("Say ok.")
    rig.until(lambda: len(rig.signals(Waiting)) == 4)
    (rig.home / "reconnect.json").write_text('{"maxDelayMs": 3000}')
    assert rig.finish(session).finished
    assert rig.provider.calls[-1].at - rig.provider.calls[-2].at == pytest.approx(3)


def test_a_save_keeps_unknown_keys_and_replaces_other_spellings(tmp_path):
    store, section = load(tmp_path, {"theirs": [1, {"中": 2}], "RETRY_COUNT": 5})
    store.save("sample", {"retryCount": "8"})
    assert json.loads(section.path.read_bytes()) == {"theirs": [1, {"中": 2}], "retryCount": 8}
    assert section.value.retry_count == 8


def test_a_failed_write_leaves_the_file_whole(tmp_path, mocker):
    store, section = load(tmp_path, {"retryCount": 5})
    mocker.patch("os.fsync", side_effect=OSError(28, "No space left on device"))
    with pytest.raises(SettingsError, match="No space left"):
        store.save("sample", {"retryCount": 8})
    assert json.loads(section.path.read_bytes()) == {"retryCount": 5}
    assert not list(tmp_path.glob("*.tmp"))


def test_a_bad_value_is_clamped_or_defaulted_with_a_warning(tmp_path, caplog):
    _, section = load(tmp_path, {"retryCount": 99, "loud": "perhaps", "mode": 4})
    assert section.value == Sample(50)
    assert f"{section.path}: retryCount must be a whole number from 2 to 50" in caplog.text
    assert "loud must be true or false" in caplog.text
    assert "mode must be one of auto, in-place" in caplog.text


@pytest.mark.parametrize("content", [b'{"loud": tru', b"[]", b"\xff\xfe\xfd", b"[" * 100_000])
def test_a_file_that_cannot_be_parsed_is_reported_and_never_overwritten(tmp_path, caplog, content):
    store, section = load(tmp_path, content)
    assert section.value == Sample()
    assert str(section.path) in caplog.text
    for change in (lambda: store.save("sample", {"loud": True}), lambda: store.reset("sample")):
        with pytest.raises(SettingsError, match="mend or delete it"):
            change()
    assert section.path.read_bytes() == content


def test_a_half_saved_edit_keeps_the_settings_in_force(tmp_path):
    store, section = load(tmp_path, {"retryCount": 7})
    section.path.write_text('{"retryCount": ')
    store.refresh()
    assert section.value.retry_count == 7


def test_one_bad_value_refuses_the_whole_save(tmp_path):
    store, section = load(tmp_path)
    with pytest.raises(SettingsError) as refusal:
        store.save("sample", {"loud": True, "retryCount": 1, "nope": 1})
    assert set(refusal.value.fields) == {"retryCount", "nope"}
    assert not section.path.exists()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, caplog, encoding):
    text = '{\r\n"Retry_Count": " 7 ",\r\n"LOUD": "True", "mode": "In Place", "names": "a, b"}\r\n'
    _, section = load(tmp_path, text.encode(encoding))
    assert section.value == Sample(7, True, "in-place", ("a", "b"))
    assert not caplog.text


def test_a_secret_is_saved_but_never_shown(tmp_path):
    store, section = load(tmp_path)
    store.save("sample", {"url": "https://example.test/hook/abc"})
    assert section.value.url == "https://example.test/hook/abc"
    assert "abc" not in json.dumps(store.values("sample"))


@frozen
class Account:
    name: str = setting(attrs.NOTHING, ("Name", "名称"))
    weight: int | None = setting(None, ("Weight", "权重"), minimum=1)

    def __attrs_post_init__(self):
        if self.name.startswith("!"):
            raise ValueError(f"{self.name} is reserved")


@frozen
class Nested:
    accounts: tuple[Account, ...] = setting((), "Accounts")
    hidden: tuple[Account, ...] = setting((), "Hidden", secret=True)
    keys: Mapping[str, int] = setting(attrs.Factory(dict), "Keys", secret=True)
    low: int = setting(1, "Low")
    high: int = setting(5, "High")

    def __attrs_post_init__(self):
        if self.low > self.high:
            raise ValueError(bilingual("low is above high", "下限高于上限"))


@pytest.fixture
def nested(tmp_path):
    store = SettingsStore(tmp_path, {})
    store.add("nested", Nested)
    return store


def refusal(store, name, **values):
    with pytest.raises(SettingsError) as refused:
        store.save(name, values)
    [problem] = refused.value.fields.values()
    return problem


@pytest.mark.parametrize(
    ("given", "english", "in_chinese"),
    [
        ([{"name": "a"}, {}], "row 2: “Name” (name) is missing", "第 2 行：“名称”（name）未填写"),
        (
            [{"NAME": "a", "weight": 0}],
            "row 1: “Weight” (weight) must be a whole number of at least 1",
            "第 1 行：“权重”（weight）必须是不小于 1 的整数",
        ),
        (
            [{"name": "a", "wieght": 2}],
            "row 1: wieght is not one of the keys name, weight",
            "第 1 行：没有 wieght 这个键，可用的键：name、weight",
        ),
        (
            ["a"],
            "row 1: must be an object with keys among name, weight",
            "第 1 行：必须是对象，可用的键：name、weight",
        ),
        (
            '[\n{"name"： "a"}]',
            "is not valid JSON at line 2, column 8: Expecting ':' delimiter",
            "不是有效的 JSON，错误在第 2 行第 8 列",
        ),
    ],
)
def test_a_refusal_names_the_place_in_both_languages(nested, given, english, in_chinese):
    problem = refusal(nested, "nested", accounts=given)
    assert (problem, chinese(problem)) == (english, in_chinese)


@pytest.mark.parametrize(
    "values",
    [
        {"hidden": [{"name": "!sesame"}]},
        {"hidden": [{"name": "a", "sesame": 1}]},
        {"hidden": [{"name": "a", "weight": "sesame"}]},
        {"hidden": '[{"name": sesame}]'},
        {"keys": {"sesame": "many"}},
        {"keys": '{"sesame": 1, "sesame": 2}'},
    ],
)
def test_a_refusal_never_repeats_a_secret(nested, values):
    problem = refusal(nested, "nested", **values)
    assert "sesame" not in problem + chinese(problem)


def test_a_long_list_of_mistakes_is_told_in_short(nested):
    assert refusal(nested, "nested", accounts=[{}] * 5000).count("is missing") == 5


def test_values_that_a_validator_compares_are_checked_together(nested):
    assert chinese(refusal(nested, "nested", low=4, high=3)) == "无效：下限高于上限"
    nested.save("nested", {"low": 10, "high": 20})
    section = nested.section("nested")
    assert (section.value.low, section.value.high, section.problems) == (10, 20, [])


@pytest.mark.parametrize(
    ("key", "given"),
    [
        *(("retryCount", given) for given in (2.5, "2.5", True, None, "", [3])),
        *(("url", given) for given in (None, True, ["a"], {"a": 1})),
        ("names", [None]),
        ("loud", 2),
    ],
)
def test_a_value_of_another_type_is_refused_and_not_converted(tmp_path, key, given):
    assert "must be" in refusal(load(tmp_path)[0], "sample", **{key: given})


@pytest.mark.parametrize("given", [7, 7.0, "7.0", " 7 ", "0.7e1", "７"])
def test_a_whole_number_may_be_written_in_any_way(tmp_path, given):
    assert load(tmp_path, {"retryCount": given})[1].value.retry_count == 7


@pytest.mark.parametrize("typed", ["a, b", "a，b", "a、b", " a ，\r\nb，"])
def test_a_list_takes_chinese_commas_too(tmp_path, typed):
    assert load(tmp_path, {"names": typed})[1].value.names == ("a", "b")


@pytest.mark.parametrize("kind", [list[str], tuple[str], Sequence[str], frozenset[str]])
def test_text_is_split_into_items_and_not_into_letters(kind):
    assert sorted(read(Field("names", kind), "ann, bo")) == ["ann", "bo"]


def test_only_offered_names_can_be_saved_and_others_in_a_file_are_reported(tmp_path):
    store, section = load(tmp_path, {"names": ["ann", "gone"]})
    section.offer("names", ["ann", "bo-bo"])
    assert section.value.names == ("ann", "gone")
    assert section.problems == [
        f"{section.path}: names: there is no “gone”; choose from ann, bo-bo"
    ]
    assert refusal(store, "sample", names="ann bo").startswith("there is no “ann bo”; choose")
    store.save("sample", {"names": "Bo_Bo"})
    assert section.problems == []


@pytest.mark.parametrize("mistake", [" ", "\u3000", "[redacted]"])
def test_a_secret_is_not_replaced_by_a_blank_or_its_mask_but_can_be_cleared(tmp_path, mistake):
    store, section = load(tmp_path, row={"url": "from the patch file"})
    refusal(store, "sample", url=mistake)
    assert section.value.url == "from the patch file"
    store.save("sample", {"url": ""})
    assert store.values("sample")["url"] == ""


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3)
    ),
    max_leaves=5,
)


@given(row=st.dictionaries(st.sampled_from(["retryCount", "loud", "mode", "names", "url"]), JSON))
def test_any_values_give_valid_settings(tmp_path, row):
    value = load(tmp_path, row=row)[1].value
    assert type(value.retry_count) is int
    assert 2 <= value.retry_count <= 50
    assert type(value.loud) is bool
    assert value.mode in ("auto", "in-place")
    assert all(isinstance(name, str) for name in (*value.names, value.url))


@frozen
class Login:
    key: str = setting("", "Key", secret=True)


type Mode = Literal["auto", "in-place"]
type Many[Item] = tuple[Item, ...]
type Logins = Many[Login]
type Tree = dict[str, Tree]


@frozen
class Aliased:
    mode: Mode | None = setting(None, "Mode")
    names: Many[str] = setting((), "Names")
    logins: Logins = setting((), "Logins")
    tree: Tree = setting(attrs.Factory(dict), "Tree")


def test_a_type_statement_hides_neither_a_secret_nor_the_kind_of_a_setting(tmp_path):
    store = SettingsStore(tmp_path, {})
    section = store.add("aliased", Aliased)
    store.save("aliased", {"mode": "AUTO", "names": "a, b", "logins": [{"key": "sesame"}]})
    assert section.value == Aliased("auto", ("a", "b"), (Login("sesame"),))
    assert "sesame" not in json.dumps(store.values("aliased"))
    assert [field.kind for field in fields_of(Aliased)] == ["choice", "words", "rows", "json"]
