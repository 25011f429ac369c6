"""Tells a relay's error that is passed off as the answer from an answer about an error.

A relay's error is short, is all that there is, and speaks of the request. A model that reports
an error quotes it, explains it, or names the program that it came from.
"""

import re
from collections.abc import Callable

LONGEST_ERROR = 2000

_TROUBLE = (
    r"error|fail|except|time|avail|wrong|limit|quota|exceed|too |context|busy|overload|gateway"
    r"|[45]\d\d|[错失异超忙限]|不可用|饱和|渠道|频繁|过长"
)
# Marks before the first word, such as a warning sign or a bracket, but none that quote.
_LEAD = r"(?i)\A[^\w`\"'“>#|{-]{0,8}(?:(?:sorry|抱歉)[,，.] ?)?"
_RELAY = (
    r"(?:api|proxy|relay|upstream|gateway|provider|model|llm|stream(?:ing)?|openai|anthropic"
    r"|deepseek|gemini|claude|codex|litellm|\w+(?:proxy|router|api)|上游|代理|中转|网关|渠道|模型)"
)
_ANY_PARTY = (
    rf"(?:{_RELAY}|backend|server|service|request|response|network|connection|http|internal|system"
    r"|接口|请求|服务器?|系统|网络|调用|返回|响应)"
)
_MISHAP = (
    r"(?:returned (?:an )?)?(?:error|failed|failure|exception|timeout|timed out|unavailable"
    r"|错误|失败|异常|出错|报错|超时|繁忙|不可用)"
)
_GAP = r"[ _\]:-]{0,3}"
_LABEL_ENDS = r"\**(?:\s?[\]】:：(（,，-]| \d{3}\b| with status|[.。!]?\Z)"
# A label that says whose error it is: "[Proxy Error]", "Upstream request failed: ...".
_RELAY_LABEL = (
    rf"{_LEAD}(?:(?:(?:\w+ )?{_RELAY}{_GAP}(?:{_ANY_PARTY}{_GAP}){{0,2}}{_MISHAP}"
    rf"|{_MISHAP} (?:from|in|calling|contacting) (?:the )?{_RELAY}\w*){_LABEL_ENDS}"
    rf"|(?:{_ANY_PARTY}{_GAP}){{1,3}}{_MISHAP}[.。!\]]?\Z)"
)
# A label that any program may print, so the rest must speak of the request.
_PLAIN_LABEL = (
    rf"{_LEAD}(?:(?:(?:{_ANY_PARTY}{_GAP}){{0,3}}{_MISHAP}|[\w.]+(?:error|exception))(?: code)?"
    rf"{_LABEL_ENDS}|an? (?:\w+ )?error occurred|something went wrong|出错了"
    r"|(?:http(?:/[\d.]+)? )?[45]\d\d\b[ :]|(?:data: ?)?\[?\{.{0,120}?\"error\"\s?:\s?[{\"]"
    r"|(?:!doctype html|html)[\s\S]*<title>[^<]*\b[45]\d\d\b)"
)
_OF_THE_REQUEST = (
    r"(?i)upstream|rate.?limit|too many requests|overloaded|quota|bad gateway|gateway time"
    r"|service (?:temporarily )?unavailable|internal server error|(?:try again|retry) later"
    r"|please (?:try again|retry)|(?:status(?: code)?|error code):? (?:429|5\d\d)"
    r"|context.(?:length|window|size)|(?:prompt|input) (?:is )?too (?:long|large)|max_tokens"
    r"|token (?:limit|count)|too many tokens|api.key|\bprovider\b|<title>"
    r"|no available (?:channel|account|provider)|request.id"
    r"|(?:invalid_request|api|server|authentication)_error"
    r"|上游|限流|额度|余额|上下文|稍后[再重]试|渠道|负载|令牌"
)
# What providers say with no label at all.
_BARE_ERROR = (
    rf"{_LEAD}(?:this model's maximum context length is \d|(?:prompt|input) is too long"
    r"|(?:your|the) (?:input|prompt|request|conversation)\b.{0,40}\b(?:exceeds?|exceeded|too long)"
    r".{0,60}(?:context|tokens)|context.(?:length|window).(?:limit )?exceeded"
    r"|(?:rate limit (?:reached|exceeded)|too many requests|bad gateway|internal server error"
    r"|service (?:temporarily )?unavailable)(?:[.,:!]|\Z| for )"
    r"|you(?: have|'ve)? (?:exceeded|hit|reached) your.{0,20} (?:limit|quota)"
    r"|(?:the )?(?:upstream )?(?:server|service|model|system) is (?:currently |temporarily )?"
    r"(?:busy|overloaded|unavailable)\W{1,3}(?:please|try)"
    r"|upstream connect error|no available (?:channel|account)"
    r"|当前分组.{0,20}(?:饱和|无可用渠道)|请求过于频繁|(?:输入|上下文)(?:长度)?(?:过长|超))"
)
_ERROR_OBJECT = (
    r"(?s)(?:event: ?error\s+)?(?:data: ?)?"
    r'\[?\{[^{]{0,120}"error": ?\[?\{.*"(?:message|code)":.*[}\]]\Z'
)
_MODELS_OWN_VOICE = (
    r"(?i)\b(?:I|my|means|meaning|root cause|the cause|comes from|fixed|resolved|handled|retried"
    r"|happens|occurs|appears|indicates|shows|(?:that|this) (?:is|was) (?:the|what|from)|is now"
    r"|(?:the|your) (?:logs?|tests?|script|handler|app))\s|\w\.(?:py|js|ts|go|rs|java|rb|log|md)\b"
    r"|```|我(?!们)|表示|意味|原因是|已(?:修复|解决|改)|日志|测试|脚本"
)


def relay_error(text: str, names_a_limit: Callable[[str], bool] = lambda _: False) -> bool:
    """Whether all of `text` is an error about the request, rather than an answer to it.

    `names_a_limit` says whether an error's words are those of a rate limit, quota or overflow.
    """
    text = text.strip()
    # Compiling the patterns takes some milliseconds, which most answers need not cost.
    if len(text) > LONGEST_ERROR or not re.search(_TROUBLE, text[:200].lower()):
        return False
    certain = any(re.match(each, text) for each in (_RELAY_LABEL, _BARE_ERROR, _ERROR_OBJECT))
    if not (certain or re.match(_PLAIN_LABEL, text)):
        return False
    # An error's JSON may hold any words, so only those around it show who is speaking.
    if re.search(_MODELS_OWN_VOICE, re.sub(r"(?s)(?:```\w*\s*)?\{.*\}(?:\s*```)?", "", text) + " "):
        return False
    return certain or bool(re.search(_OF_THE_REQUEST, text)) or names_a_limit(text)


def appended_error(text: str) -> str | None:
    """The error that a relay wrote after half an answer, as a last line with its label."""
    before, _, line = text.rstrip().rpartition("\n")
    introduced = before.rstrip().endswith((":", "："))
    bracketed = re.match(r"\W{0,4}[\[【]", line) and not line.startswith((">", "-", "`", "* "))
    return line if bracketed and not introduced and relay_error(line) else None
