"""Users' own rules, for one relay's odd errors."""

from typing import Literal, cast

from attrs import NOTHING, frozen

from dsh_hooks import bilingual, setting

type Code = Literal[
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

    read_as: Code = setting(cast(Code, NOTHING), ("Read as", "识别为"))
    status: int | None = setting(None, ("Status", "状态码"))
    code: str | None = setting(None, ("Code", "错误码"))
    text: str | None = setting(None, ("Text", "包含文字"))
    provider: str | None = setting(None, ("Provider", "服务商"))

    def __attrs_post_init__(self) -> None:
        if self.status is not None and not 100 <= self.status <= 599:
            raise ValueError(bilingual("a status is from 100 to 599", "状态码须在 100 到 599 之间"))
        if not (self.status or (self.code or "").strip() or (self.text or "").strip()):
            raise ValueError(
                bilingual(
                    "a rule needs a status, a code or a text to look for",
                    "规则须指定状态码、错误码或要查找的文字",
                )
            )


@frozen
class Settings:
    rules: tuple[UserRule, ...] = setting(
        (),
        ("Your own rules for errors", "自定义错误规则"),
        ("The first rule whose conditions all match wins.", "按顺序取第一条条件全部符合的规则。"),
    )
