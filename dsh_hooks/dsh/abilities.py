"""Telling the user, once, of each thing that their dsh cannot do. See `bridge/abilities.js`."""

import json

from dsh_hooks.host.logs import log
from dsh_hooks.model.harness import Unsupported
from dsh_hooks.model.text import bilingual


class MissingAbilities:
    """What the bridge has refused so far on one connection."""

    def __init__(self) -> None:
        self._said: set[str] = set()

    def error(self, refusal: str) -> Unsupported:
        """The error for a command that the bridge refused with the code `UNSUPPORTED`."""
        text = bilingual(
            'this dsh has no {missing}, so "{ability}" is off; see `dsh-hooks doctor`',
            "当前的 dsh 没有 {missing}，因此“{ability}”不可用；请运行 `dsh-hooks doctor`",
            **json.loads(refusal),
        )
        if text not in self._said:
            self._said.add(text)
            log.warning("%s", text)
        return Unsupported(text)
