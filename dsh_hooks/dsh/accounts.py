"""Labels that tell apart the accounts behind one provider's name."""

import os
from collections.abc import Mapping
from hashlib import sha256

OFFICIAL_ORIGIN = "https://api.deepseek.com"
LABEL_LENGTH = 8


class Accounts:
    """`default_provider` is the one that takes its address and key from the environment."""

    def __init__(self, default_provider: str) -> None:
        self._default_provider = default_provider
        self._seen: dict[str, str] = {}
        self._url = os.environ.get("DEEPSEEK_BASE_URL", "").rstrip("/")
        self._key = os.environ.get("DEEPSEEK_API_KEY", "")

    def label(self, provider: str) -> str:
        """Until a request has shown the account, this is the environment's, or else empty."""
        if provider in self._seen:
            return self._seen[provider]
        from_environment = provider == self._default_provider and self._key
        return self._label_of_environment if from_environment else ""

    def saw(self, provider: str, account: Mapping[str, str]) -> None:
        """Take in what the bridge read from a request: its origin, and its key's digest."""
        origin, key_digest = account["origin"], account["keyDigest"]
        same_place = f"{self._url or OFFICIAL_ORIGIN}/".lower().startswith(f"{origin}/")
        if same_place and key_digest == _digest(self._key):
            self._seen[provider] = self._label_of_environment
        else:
            self._seen[provider] = _digest(origin + key_digest)[:LABEL_LENGTH]

    @property
    def _label_of_environment(self) -> str:
        return _digest(self._url + self._key)[:LABEL_LENGTH]


def _digest(text: str) -> str:
    return sha256(os.fsencode(text)).hexdigest()
