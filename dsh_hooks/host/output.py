"""What plugins print goes to the log, under their names."""

import io
import sys
from functools import cache
from importlib.metadata import EntryPoint
from traceback import walk_stack

from dsh_hooks.host.loading import installed
from dsh_hooks.host.logs import log

LONGEST_LINE = 2000


class PluginOutput(io.TextIOBase):
    """Stands in for stdout."""

    _line = ""

    def write(self, text: str) -> int:
        self._line += text
        if "\n" in text or len(self._line) > LONGEST_LINE:
            self.flush()
        return len(text)

    def flush(self) -> None:
        line, self._line = self._line.strip(), ""
        if line:
            log.warning("plugin %s printed: %s", _printer(), line)


def _printer() -> str:
    """The plugin whose code is running. The stack shows it, at no cost to hooks that are silent."""
    for frame, _ in walk_stack(sys._getframe()):
        module = str(frame.f_globals.get("__name__"))
        while module:
            if names := _plugins_by_package().get(module):
                return " or ".join(names)
            module = module.rpartition(".")[0]
    return "code"


@cache
def _plugins_by_package() -> dict[str, list[str]]:
    """Each plugin is listed under its module, and under every package above that."""
    plugins: dict[str, list[str]] = {}
    for name, source in installed().items():
        module = source.module if isinstance(source, EntryPoint) else ""
        while module:
            plugins.setdefault(module, []).append(name)
            module = module.rpartition(".")[0]
    return plugins
