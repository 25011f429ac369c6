"""Plain words for the system's reasons why a connection failed."""

from dsh_hooks import Failure, bilingual

_REASONS = {
    ("ECONNREFUSED",): ("was refused", "被拒绝"),
    ("ECONNRESET", "EPIPE", "UND_ERR_SOCKET"): ("was reset or closed", "被重置或关闭"),
    ("TIMEOUT", "TIMEDOUT"): ("timed out", "超时"),
    ("ENOTFOUND", "EAI_AGAIN"): ("failed: its name was not found", "失败：无法解析域名"),
    ("UNREACH",): ("failed: there is no route to it", "失败：网络不可达"),
    ("CERT", "SSL", "TLS", "UNABLE_TO_VERIFY"): ("failed in TLS", "在 TLS 阶段失败"),
}


def connection_message(failure: Failure) -> str:
    """Such as "the connection to http://relay/v1 was refused (ECONNREFUSED)"."""
    code = failure.system_error
    known = (words for parts, words in _REASONS.items() if any(part in code for part in parts))
    return bilingual(
        "the connection to {address} {what} ({code})",
        "到 {address} 的连接{what}（{code}）",
        address=failure.address,
        what=bilingual(*next(known, ("failed", "失败"))),
        code=code,
    )
