"""What the user is told when reconnect stops: the cause, what was tried, and what to do."""

from datetime import timedelta

from dsh_hooks import OVERFLOW, Attempts, Failure, Request, Stop, bilingual, printable
from dsh_reconnect.kinds import Kind

TOO_LARGE = bilingual(
    "The request is too large for this model. Go on in a new session, or enable migrate-on-429",
    "请求超出了该模型的上限。请在新会话中继续，或启用 migrate-on-429",
)
TOO_COSTLY = bilingual(
    "Each attempt was billed, and maxBilledFailures is reached. Write a message to try again",
    "每次尝试都已计费，且已达到 maxBilledFailures 的上限。发送一条消息即可重试",
)
_ADVICE = {
    Kind.KEY: bilingual("Check the key that this provider uses", "请检查该服务商使用的密钥"),
    Kind.ADDRESS: bilingual(
        "Check the provider's address and the model's name", "请检查服务商地址和模型名称"
    ),
    Kind.MODEL: bilingual("Check the model's name", "请检查模型名称"),
    Kind.QUOTA: bilingual(
        "Add credit, or turn on retryQuota to wait for it",
        "请充值，或打开 retryQuota 以等待额度恢复",
    ),
}
_OTHERWISE = bilingual("Write a message to try again", "发送一条消息即可重试")


def stop(request: Request, failure: Failure, attempts: Attempts, why: Kind | str) -> Stop:
    if isinstance(why, Kind):
        too_large = failure.oversized or failure.code == OVERFLOW
        why = TOO_LARGE if too_large else _ADVICE.get(why, _OTHERWISE)
    if failure.code == "QUOTA" and failure.retry_after:
        left = timedelta(seconds=round(failure.retry_after))
        why = bilingual("It resets in {left}. {why}", "{left} 后重置。{why}", left=left, why=why)
    return Stop(
        bilingual(
            "{code}: {message} ({tries} to {address}). {why}.",
            "{code}：{message}（向 {address} {tries}）。{why}。",
            code=failure.code,
            message=printable(failure.message, 400),
            tries=bilingual(
                "1 request" if attempts.failed == 1 else "{count} requests",
                "发送了 {count} 次请求",
                count=attempts.failed,
            ),
            address=failure.address or request.route,
            why=why,
        )
    )
