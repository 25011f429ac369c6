"""Our row in dsh's patch files. Edits splice lines, so that every other byte stays."""

import json
import logging
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

lazy from ruamel.yaml import YAML
lazy from ruamel.yaml.error import YAMLError
lazy from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from dsh_hooks.settings.files import write_private

ROW_ID = "dsh-hooks"
BRIDGE = Path(__file__).with_name("bridge") / "index.js"
PATCH_NAME = "cordis.patch.yml"
BOM = "\ufeff"
_NEWLINE = re.compile(r"\r\n?|\n")
_ITEM_START = re.compile(r"(?<![^\r\n]) *-(?=\s)")
log = logging.getLogger("dsh_hooks")


class PatchError(Exception):
    """A patch file cannot be understood, and was left alone."""


def _child(node: Node | None, key: str) -> Any:
    pairs = node.value if node is not None and node.id == "mapping" else []  # type: ignore[attr-defined]
    return next((value for name, value in pairs if name.value == key), None)


def _plain(node: Any, depth: int = 0) -> Any:
    """A node as Python data. Scalars stay text, and a `!!js` expression is never run."""
    if depth > 50:
        raise PatchError("it is nested too deeply")
    if node is None or node.tag.endswith(":null"):
        return None
    if node.id == "mapping":
        return {str(key.value): _plain(value, depth + 1) for key, value in node.value}
    if node.id == "sequence":
        return [_plain(item, depth + 1) for item in node.value]
    return json.loads(node.value.lower()) if node.tag.endswith(":bool") else node.value


def _end(node: Any) -> int:
    """Where a node's own text ends. A block's mark also covers the comments after it."""
    if node.id == "scalar" or node.flow_style or not node.value:
        return int(node.end_mark.index)
    last = node.value[-1]
    return _end(last[1] if node.id == "mapping" else last)


class PatchFile:
    """A patch file: a YAML list of entries, each of which inserts rows or changes one by id."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            content = path.read_bytes().decode() if path.exists() else ""
        except (OSError, ValueError) as error:
            raise PatchError(f"{path} cannot be read ({error}); it was left alone") from None
        self._bom = BOM if content.startswith(BOM) else ""
        self._parse(content.removeprefix(BOM))

    def _parse(self, text: str) -> None:
        self.text = text
        self._root: SequenceNode | None = None
        if text:
            try:
                self._root = YAML(typ="safe", pure=True).compose(text)
            except (YAMLError, RecursionError) as error:
                # The library's own message quotes the line, which may hold a key.
                mark = getattr(error, "problem_mark", None)
                cause = f"line {mark.line + 1}: {error.problem}" if mark else "it is not YAML"  # type: ignore[union-attr]
                raise PatchError(
                    f"{self.path} cannot be parsed ({cause}); it was left alone"
                ) from None
        if self._root is not None and not (
            self._root.id == "sequence" and all(entry.id == "mapping" for entry in self._entries)
        ):
            raise PatchError(f"{self.path} must be a YAML list of mappings; it was left alone")

    @property
    def _entries(self) -> list[MappingNode]:
        return list(self._root.value) if self._root is not None else []

    @property
    def entries(self) -> list[dict[str, Any]]:
        return [_plain(entry) for entry in self._entries]

    def _ours(self) -> Iterator[tuple[MappingNode, SequenceNode, MappingNode]]:
        """Each copy of our row, as its entry, that entry's `insert` list, and the row."""
        for entry in self._entries:
            rows = _child(entry, "insert")
            for row in rows.value if rows is not None and rows.id == "sequence" else []:
                if _plain(_child(row, "id")) == ROW_ID:
                    yield entry, rows, row

    @property
    def row(self) -> dict[str, Any] | None:
        """Our row, with what later entries override."""
        row = next((_plain(row) for _, _, row in self._ours()), None)
        for entry in self.entries:
            if row and entry.get("id") == ROW_ID and "insert" not in entry:
                row |= entry
        return row

    def add(self, row: Mapping[str, Any]) -> None:
        """Put the row in, or bring its paths up to date and keep the settings in it."""
        found = next(self._ours(), None)
        if found is None:
            self._append(row)
            return
        for key in ("name", "python"):
            _, _, ours = next(self._ours())
            node = _child(ours, key)
            if node is None:
                raise PatchError(f"the {ROW_ID} row in {self.path} has no {key}; uninstall first")
            if node.value != row[key]:
                self._splice(node.start_mark.index, _end(node), _quoted(row[key]))

    def _append(self, row: Mapping[str, Any]) -> None:
        root, newline = self._root, next(iter(_NEWLINE.findall(self.text)), "\n")
        if root is not None and root.flow_style:
            at = root.start_mark.index + len("[")
            self._splice(at, at, _quoted({"insert": [row]}) + ", " * bool(root.value))
            return
        lines = [
            "- insert:",
            f"    - id: {ROW_ID}",
            f"      name: {_quoted(row['name'])}",
            f"      python: {_quoted(row['python'])}",
        ]
        # First in the list, so that the user's own entries can override the row.
        indent = " " * root.start_mark.column if root else ""
        at = root.start_mark.index - len(indent) if root else 0
        self._splice(at, at, "".join(indent + line + newline for line in lines))

    def remove(self) -> None:
        """Take our row out, and its entry too if that inserts no other."""
        while found := next(self._ours(), None):
            entry, rows, row = found
            alone = len(rows.value) == 1
            parent, node = (self._root, entry) if alone else (rows, row)
            assert parent is not None
            start, end = node.start_mark.index, _end(node)
            if not parent.flow_style:
                dashes = [*_ITEM_START.finditer(self.text, 0, start)]
                start = dashes[-1].start()
                line_end = _NEWLINE.search(self.text, end - 1)
                end = line_end.end() if line_end else len(self.text)
            elif node is not parent.value[-1]:
                end = self.text.index(",", end) + 1
                end += self.text.startswith(" ", end)
            elif len(parent.value) > 1:
                start = _end(parent.value[-2])
            else:
                end += self.text.startswith(",", end)
            self._splice(start, end, "")

    def _splice(self, start: int, end: int, text: str) -> None:
        """Replace a span of the text, unless that would change one of the user's entries."""
        theirs = self._theirs()
        self._parse(self.text[:start] + text + self.text[end:])
        if self._theirs() != theirs:
            raise PatchError(
                f"{self.path} is laid out in a way that we cannot edit; it was left alone"
            )

    def _theirs(self) -> list[dict[str, Any]]:
        """Every entry, without our row."""
        entries = self.entries
        for entry in entries:
            if isinstance(rows := entry.get("insert"), list):
                entry["insert"] = [
                    r for r in rows if not isinstance(r, dict) or r.get("id") != ROW_ID
                ]
        return [entry for entry in entries if entry != {"insert": []}]

    def save(self) -> None:
        try:
            if not self.text:
                self.path.unlink(missing_ok=True)
                return
            if self._root is None:  # dsh refuses a file of comments alone.
                self.text += "\n" * (not self.text.endswith("\n")) + "[]\n"
            mode = self.path.stat().st_mode if self.path.exists() else 0o600
            write_private(self.path, (self._bom + self.text).encode())
            self.path.chmod(mode)
        except OSError as error:
            raise PatchError(f"{self.path} cannot be written ({error})") from None


def _quoted(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def row() -> dict[str, Any]:
    """Our row in a dsh patch file."""
    # `python` is outside `config`, which a later patch entry replaces as a whole.
    return {"id": ROW_ID, "name": str(BRIDGE), "python": sys.executable}


def profiles(home: Path) -> list[Path]:
    folders = (home / "profiles").glob("*")
    return sorted(path for path in folders if path.is_dir() and path.name != "node_modules")


def profile_bundles(profile: Path) -> list[str]:
    """The packages whose rows a profile loads."""
    manifest = profile / "package.json"
    try:
        package = json.loads(manifest.read_bytes()) if manifest.exists() else {}
        return list(package.get("dsh", {}).get("profile", {}).get("bundles", []))
    except (OSError, ValueError, AttributeError, TypeError) as error:
        raise PatchError(f"{manifest} cannot be read ({error})") from None


def bridge_version(folder: Path) -> str:
    return str(json.loads((folder / "package.json").read_bytes())["version"])


def installed_row(home: Path) -> dict[str, Any] | None:
    return PatchFile(home / PATCH_NAME).row


def row_settings(home: Path) -> dict[str, Any]:
    """The plugins' settings in the installed row."""
    try:
        config = (installed_row(home) or {}).get("config")
    except PatchError as error:
        log.warning("%s", error)
        return {}
    return config if isinstance(config, dict) else {}
