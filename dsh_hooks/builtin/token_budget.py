"""Stops a task before it spends more tokens than the user allows."""

import os

from attrs import frozen

from dsh_hooks import Context, Request, Stop, bilingual, hookimpl, setting

NAME = "token-budget"
VARIABLE = "DSH_HOOKS_TOKEN_BUDGET"
"""How `--token-budget` reaches the host. It outranks the setting."""


@frozen
class BudgetSettings:
    token_budget: int = setting(
        0,
        ("Token budget of a task", "单个任务的 token 预算"),
        (
            "Input and output, across handoffs and sub-agents. 0 means no limit.",
            "输入与输出之和，含交接后的会话和子代理。0 表示不限。",
        ),
        minimum=0,
        maximum=10**12,
    )


class TokenBudget:
    Settings = BudgetSettings

    def __init__(self, context: Context[BudgetSettings]) -> None:
        self._context = context
        given = os.environ.get(VARIABLE)
        self._given = int(given) if given else None

    @hookimpl
    def admit_request(self, request: Request) -> Stop | None:
        budget = self._context.settings.token_budget if self._given is None else self._given
        # Refusing a compaction or a handoff's summary would cost history, and save little.
        if not budget or request.purpose != "agent":
            return None
        used = self._context.host.tokens_used(request.session.task)
        if used + request.tokens <= budget:
            return None
        return Stop(
            bilingual(
                "the token budget of {budget:,} is spent: {used:,} used, and the next request "
                "needs about {needed:,}. To go on, raise {how}",
                "token 预算 {budget:,} 已用尽：已用 {used:,}，下一次请求约需 {needed:,}。"
                "如需继续，请调高 {how}",
                budget=budget,
                used=used,
                needed=request.tokens,
                how="tokenBudget" if self._given is None else "--token-budget",
            )
        )
