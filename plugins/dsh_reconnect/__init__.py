"""reconnect: retries what a resend can mend, for as long as it takes."""

from collections.abc import Mapping

from attrs import frozen

from dsh_hooks import (
    Context,
    Failure,
    Outcome,
    Request,
    Retry,
    Session,
    backoff,
    hookimpl,
    setting,
)
from dsh_reconnect.kinds import Kind, kind_of

__all__ = ["Reconnect"]


@frozen
class ReconnectSettings:
    max_delay_ms: int = setting(
        60_000,
        ("Longest wait", "最长等待"),
        (
            "Caps one wait between retries. A wait that the provider states is not capped.",
            "单次重试等待的上限。服务商指定的等待时间不受此限。",
        ),
        minimum=1000,
        clamp=False,
        presets=(1000, 2000, 5000, 10_000, 30_000, 60_000, 120_000),
    )
    retry_quota: bool = setting(
        False,
        ("Retry a spent quota", "额度用尽时重试"),
        ("Wait for a top-up, or for the plan's window to reset.", "等待充值或套餐额度重置。"),
    )
    retry_unknown: bool = setting(
        True,
        ("Retry unknown errors without limit", "无限重试未知错误"),
    )
    unknown_max_retries: int = setting(
        3,
        ("Retries for unknown errors", "未知错误的重试次数"),
        ("Applies when they are not retried without limit.", "仅在关闭无限重试时生效。"),
        minimum=0,
        maximum=100,
    )


class Reconnect:
    Settings = ReconnectSettings
    priority = 100

    def __init__(self, context: Context[ReconnectSettings]) -> None:
        self._context = context
        self._unknown_runs: dict[str, int] = {}

    @hookimpl
    def request_finished(self, request: Request, outcome: Outcome) -> None:
        if request.purpose != "agent":
            return
        run = self._unknown_runs.pop(request.session.id, 0)
        if outcome.failure is not None and kind_of(outcome.failure) is Kind.UNKNOWN:
            self._unknown_runs[request.session.id] = run + 1

    @hookimpl
    def turn_end(self, session: Session) -> None:
        self._unknown_runs.pop(session.id, None)

    @hookimpl(trylast=True)
    def agent_request_error(
        self, failure: Failure, session: Session, retries: Mapping[str, int]
    ) -> Retry | None:
        settings, name = self._context.settings, self._context.name
        kind = kind_of(failure)
        if kind is Kind.PERMANENT or (kind is Kind.QUOTA and not settings.retry_quota):
            return None
        capped = kind is Kind.UNKNOWN and not settings.retry_unknown
        if capped and self._unknown_runs.get(session.id, 1) > settings.unknown_max_retries:
            return None
        own = backoff(retries.get(name, 0), 1, settings.max_delay_ms / 1000)
        return Retry(failure.retry_after or own, by=name)
