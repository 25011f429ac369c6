"""Tells a relay's error that is passed off as the answer from an answer about an error.

A relay's error is short, is all that there is, and speaks of the request. A model that reports
an error quotes it, explains it, or names the program that it came from.
"""

import re

LONGEST_ERROR = 2000

_PARTY = (
    r"(?:api|proxy|relay|upstream|gateway|provider|backend|server|service|model|llm|stream(?:ing)?"
    r"|request|network|connection|http|internal|system|openai|anthropic|deepseek|gemini|claude"
    r"|codex|litellm|\w+(?:proxy|router|api))"
)
_MISHAP = r"(?:error|failed|failure|exception|timeout|timed out|unavailable)"
_PARTY_ZH = "(?:上游|代理|中转|网关|渠道|接口|模型|请求|服务器?|系统|网络|API ?)"
_MISHAP_ZH = "(?:错误|失败|异常|出错|报错|超时|繁忙|不可用)"
# Any marks before the first word: a warning sign, a bracket, bold type.
_LEAD = r"(?i)\A[^\w`\"'“>#|-]{0,8}"
# A label that says whose error it is: "[Proxy Error]", "Upstream request failed: ...".
_RELAY_LABEL = (
    rf"{_LEAD}(?:(?:\w+ )?(?:{_PARTY}[ _\]:-]{{0,3}}){{1,3}}(?:returned (?:an )?)?{_MISHAP}"
    rf"|{_MISHAP} (?:from|in|calling|contacting) (?:the )?{_PARTY}"
    rf"|{_PARTY_ZH}{{1,3}}(?:调用|返回|响应)?{_MISHAP_ZH})"
    r"\**(?:\s?[\]】:：(（,，-]| \d{3}\b| with status|[.。!]?\Z)"
)
# A label that any program may print.
_PLAIN_LABEL = (
    rf"{_LEAD}(?:(?:[\w.]*(?:error|exception)(?: code)?|错误|出错了?|an error occurred)\**"
    r"(?:\s?[\]】:：(（-]| \d{3}\b)|(?:http(?:/[\d.]+)? )?[45]\d\d\b[ :]"
    r"|(?:data: ?)?\[?\{\s*(?:\"\w+\":\s?[^{},]{1,40},\s*){0,3}\"error\"\s?:|!doctype html|html>)"
)
_OF_THE_REQUEST = (
    r"(?i)upstream|rate.?limit|too many requests|overloaded|quota|bad gateway|gateway time"
    r"|service (?:temporarily )?unavailable|internal server error|(?:try again|retry) later"
    r"|context.(?:length|window|size)|(?:prompt|input) (?:is )?too (?:long|large)|\btokens\b"
    r"|api.key|insufficient.(?:balance|credit)|no available (?:channel|account|provider)"
    r"|(?:invalid_request|api|server|authentication)_error|request.id"
    r"|上游|限流|额度|余额|上下文|稍后[再重]试|渠道|负载|令牌"
)
# What providers say with no label at all.
_BARE_ERROR = (
    rf"{_LEAD}(?:this model's maximum context length is \d|prompt is too long"
    r"|(?:your|the) (?:input|prompt|request|conversation)\b.{0,40}\b(?:exceeds?|exceeded|too long)"
    r".{0,60}(?:context|tokens)|context.(?:length|window).(?:limit )?exceeded"
    r"|rate limit (?:reached|exceeded)|too many requests|you(?: have|'ve)? exceeded your"
    r"|you(?: have|'ve) (?:hit|reached) your.{0,20} limit|upstream connect error"
    r"|(?:the )?(?:server|service|model|system) is (?:currently |temporarily )?"
    r"(?:busy|overloaded|unavailable)\W{1,3}please|(?:bad gateway|internal server error)\W?\Z"
    r"|service (?:temporarily )?unavailable|no available (?:channel|account)"
    r"|当前分组.{0,20}(?:饱和|无可用渠道)|请求过于频繁|(?:输入|上下文)(?:长度)?(?:过长|超))"
)
_MODELS_OWN_VOICE = (
    r"(?i)\b(?:I|I'(?:ve|m|ll)|my|means|meaning|because|caused by|root cause|the cause|comes from"
    r"|fixed|resolved|handled|retries|retried|happens|occurs|indicates|shows|should|is (?:now|what)"
    r"|logs?|tests?|script|function|handler|line \d+)\b|\w\.(?:py|js|ts|go|rs|java|rb|log|md)\b"
    r"|\n\s*(?:[-*#]|\d\.) |```|我|表示|意味|原因|因为|由于|已修复|已解决|日志|测试|脚本"
)


def relay_error(text: str) -> bool:
    """Whether all of `text` is an error about the request, rather than an answer to it."""
    text = text.strip()
    if len(text) > LONGEST_ERROR:
        return False
    labelled = re.match(_PLAIN_LABEL, text) and re.search(_OF_THE_REQUEST, text)
    if not (labelled or re.match(_RELAY_LABEL, text) or re.match(_BARE_ERROR, text)):
        return False
    # An error's JSON may hold any words, so only those around it show who is speaking.
    return not re.search(_MODELS_OWN_VOICE, re.sub(r"(?s)\{.*\}", "", text))


def appended_error(text: str) -> str | None:
    """The error that a relay wrote after half an answer, as a last line with its label."""
    before, _, line = text.rstrip().rpartition("\n")
    introduced = before.rstrip().endswith((":", "："))
    bracketed = line.lstrip("⚠️❌ *").startswith(("[", "【"))
    return line if bracketed and not introduced and relay_error(line) else None
