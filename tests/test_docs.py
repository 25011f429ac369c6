"""The manual covers the public API and the settings, its links lead somewhere, and it runs."""

import inspect
import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import unquote

import attrs
import pytest

import dsh_hooks
from dsh_hooks import Harness, signals, testing
from dsh_hooks.hookspecs import HOOK_NAMES, Hooks
from dsh_hooks.settings.fields import fields_of
from dsh_hooks.testing import Status
from support import ALL

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
EXAMPLE = ROOT / "contrib" / "example"
CONTRIB = sorted(ROOT.glob("contrib/*/README.md"))
MANUAL = [*sorted(ROOT.glob("README*.md")), *sorted(DOCS.rglob("*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def read(page):
    return page.read_text("utf-8")


def prose(page):
    return FENCE.sub("", read(page))


def python_blocks(page):
    text = read(page)
    blocks = (block for block in FENCE.finditer(text) if block[1] == "python")
    return {text.count("\n", 0, block.start()) + 1: block[2] for block in blocks}


def undocumented(names, text):
    """Those of the names that no code span of the text holds."""
    words = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", text))))
    return sorted(set(names) - words)


def public(thing):
    return [name for name in dir(thing) if not name.startswith("_")]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


def package_of(readme):
    return next(readme.parent.glob("dsh_hooks_*/__init__.py")).parent.name


@pytest.mark.parametrize("hook", HOOK_NAMES)
def test_every_hook_has_its_signature_and_a_tested_example(hook):
    sections = re.split(r"^## ", read(DOCS / "hooks.md"), flags=re.MULTILINE)
    [section] = [each for each in sections if each.startswith(f"`{hook}`\n")]
    _self, *arguments = inspect.signature(getattr(Hooks, hook)).parameters
    assert f"`{hook}({', '.join(arguments)}) -> " in section
    assert f"def {hook}(" in section
    assert "def test_" in section


def test_every_public_name_is_documented():
    reference = "".join(map(prose, MANUAL))
    assert not undocumented([*dsh_hooks.__all__, *signals.__all__, *public(Harness)], reference)
    assert not undocumented(testing.__all__, prose(DOCS / "testing.md"))


def test_every_field_of_a_public_value_is_documented():
    reference = "".join(map(prose, MANUAL))
    values = [getattr(module, name) for module in (dsh_hooks, signals) for name in module.__all__]
    # A LocalSession's other fields are its harness's own business.
    values = [each for each in values if attrs.has(each) and each is not dsh_hooks.LocalSession]
    fields = [
        field.name for each in values if inspect.isclass(each) for field in attrs.fields(each)
    ]
    assert not undocumented(fields, reference)


def test_every_member_of_the_context_is_documented():
    context = dsh_hooks.Context
    members = [*public(context), *context.__annotations__, *public(dsh_hooks.HostServices)]
    section = prose(DOCS / "hooks.md").split("\n## Context\n")[1].split("\n## ")[0]
    assert not undocumented(members, section)


def test_every_setting_is_documented(rig):
    sections = rig.start(*ALL).host.settings.sections
    assert sections.keys() >= {"dsh-hooks", "classifier", *ALL}
    keys = [field.key for section in sections.values() for field in section.fields.values()]
    assert not undocumented(keys, prose(DOCS / "settings.md"))


def test_the_settings_of_installed_contrib_plugins_are_in_their_readmes():
    readmes = [readme for readme in CONTRIB if readme.parent.name in ("fallback", "notify")]
    for readme in readmes:
        package = pytest.importorskip(package_of(readme))
        plugin = getattr(package, readme.parent.name.title())
        assert not undocumented([field.key for field in fields_of(plugin.Settings)], prose(readme))


@pytest.mark.parametrize("page", MANUAL + CONTRIB, ids=lambda page: str(page.relative_to(ROOT)))
def test_relative_links_lead_somewhere(page):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)", prose(page)):
        path, _, anchor = unquote(link).partition("#")
        target = page.parent / path if path else page
        checks_anchor = anchor and target.suffix == ".md"
        if not target.exists() or (checks_anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken


def test_every_python_block_runs_and_passes_its_tests(tmp_path):
    """Each becomes a test module that is named after its page and line."""
    pages = MANUAL + [readme for readme in CONTRIB if find_spec(package_of(readme))]
    for page in pages:
        name = re.sub(r"\W", "_", str(page.relative_to(ROOT)))
        for line, code in python_blocks(page).items():
            (tmp_path / f"test_{name}_{line}.py").write_text(code, "utf-8")
    (tmp_path / "pytest.ini").touch()
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--tb=short"],
        cwd=tmp_path,
        env=testing.offline_environment()
        | {"DSH_HOME": os.environ["DSH_HOME"], "PYTHONPATH": str(EXAMPLE)},
        capture_output=True,
        encoding="utf-8",
        timeout=240,
    )
    assert run.returncode == 0, run.stdout + run.stderr


def test_the_tutorials_plugin_is_the_example_and_changes_a_real_run(machine):
    source, *_ = python_blocks(DOCS / "writing-plugins.md").values()
    assert source == read(EXAMPLE / "dsh_hooks_example" / "__init__.py")
    machine.add_plugin("tutorial", source)
    assert "tutorial" in machine.cli("plugins", "--hook", "agent_request_error").stdout
    machine.provider.script(Status(401, "key rotation in progress"))
    run = machine.cli("run", "Say ok.")
    assert (run.returncode, run.stdout.strip()) == (0, "ok")
