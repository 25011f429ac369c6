"""Users' own rules, for one relay's odd errors."""

from typing import Literal, TypeAlias

from attrs import frozen

from dsh_hooks import setting

Code: TypeAlias = Literal[
    "RATE_LIMIT",
    "QUOTA",
    "CONTEXT_WINDOW_EXCEEDED",
    "SERVER",
    "TIMEOUT",
    "TRANSPORT",
    "AUTH",
    "INVALID_REQUEST",
    "MODEL_NOT_FOUND",
]


@frozen
class UserRule:
    """A failure that meets every given condition is read as `read_as`."""

    read_as: Code
    status: int | None = None
    code: str | None = None
    text: str | None = None
    provider: str | None = None

    def __attrs_post_init__(self) -> None:
        if self.status is not None and not 100 <= self.status <= 599:
            raise ValueError("a status is from 100 to 599")
        if not (self.status or (self.code or "").strip() or (self.text or "").strip()):
            raise ValueError("a rule needs a status, a code or a text to look for")


@frozen
class Settings:
    rules: tuple[UserRule, ...] = setting(
        (),
        ("Your own rules for errors", "自定义错误规则"),
        (
            'The first that matches wins. Example: [{"status": 400, "text": "channel busy", '
            '"readAs": "RATE_LIMIT"}]. A rule may also name a "code" and a "provider".',
            '按顺序取第一条匹配的规则。示例：[{"status": 400, "text": "渠道繁忙", '
            '"readAs": "RATE_LIMIT"}]。规则还可以指定 "code" 和 "provider"。',
        ),
    )
