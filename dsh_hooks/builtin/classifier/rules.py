"""What providers' words, codes and statuses mean. To teach it a new wording, add a line.

The tables are in the order of their weight, and in each the first match wins. Words are matched
in lower case, and ` ~ ` stands for up to 40 characters of one sentence. A code is matched whole,
without its separators: `ratelimitexceeded` covers `rate_limit_exceeded` and `RateLimit.Exceeded`.
"""

# A rule is one line, however long.
# ruff: noqa: E501
# fmt: off

from dsh_hooks import OVERFLOW

_INPUT = r"(?:prompt|input|messages?|conversation|history|request|payload|body|context)"
_OVER = r"(?:exceed|too (?:long|large|big|many)|(?:more|longer|larger|greater) than|\bover\b|above|beyond)"
_MONEY = r"(?:(?<!load )balance|credits?|funds|wallet)"
_SPENT = r"(?:exceeded|exhausted|reached|depleted|used up|\bhit\b)"

WRONG_KEY = [
    ("AUTH", r"(?:invalid|incorrect|missing|expired|wrong) (?:x-)?(?:api[ _-]?key|access token|credentials)"),
    ("AUTH", r"api[ _-]?key ~ (?:not valid|invalid|incorrect|expired|revoked)|authentication fail"),
    ("AUTH", r"(?:令牌|密钥) ~ (?:无效|过期|错误)|无效的?(?:令牌|密钥)|(?:身份验证|鉴权|认证)失败"),
]

INPUT_SIZE = [
    (OVERFLOW, r"\b\d+ images ~ exceed|too many images"),
    # A shorter history cures neither a large attachment nor a bad option.
    ("INVALID_REQUEST", r"\A(?!.*(?:token|context)).*?\b(?:image|file|pdf|audio|video)s?\b ~ (?:exceed|too (?:large|big))"),
    ("INVALID_REQUEST", r"\A(?!.*(?:input|prompt|context|message|输入|上下文)).*?max(?:imum)?[ _](?:\w+[ _])?tokens ~ (?:exceed|too large|must be|超)"),
    (OVERFLOW, rf"(?:{_OVER}|overflow|\bfit\b) ~ context(?!ual)"),
    (OVERFLOW, r"context[ _-](?:length|window|size|limit) ~ (?:exceed|overflow|full|reached|only|too small)|context overflow|out of context"),
    (OVERFLOW, r"max(?:imum)?[ _](?:\w+ )?(?:context|prompt|input|model|sequence|seq)[ _](?:len|window|size)"),
    (OVERFLOW, rf"(?<!response )\b{_INPUT}(?: entity| size| length| content| text)?(?: is| are| was)? too (?:long|large|big)"),
    (OVERFLOW, rf"(?:prompt|input|message)s?[ _](?:length|size) ~ (?:{_OVER}|must be (?:less|at most|<))"),
    (OVERFLOW, r"(?:prompt|input|request|payload|body)(?: size)? exceed(?:s|ed)? ~ (?:size|length|bytes)"),
    (OVERFLOW, r"model(?:'s)? (?:max(?:imum)? )?token limit|length limit exceeded"),
    (OVERFLOW, r"range of (?:input|prompt) length|(?:required|not available) for long context"),
    (OVERFLOW, rf"\b(?:conversation|history)\b ~ {_OVER} ~ (?:model|tokens|length)"),
    (OVERFLOW, r"(?:prompt|输入|上下文|对话|消息|提示词|请求体|文本|内容) ~ (?:超长|过长|太长|过大)"),
    (OVERFLOW, r"(?:输入|上下文|对话|消息|提示词|prompt) ~ (?:长度|窗口) ~ (?:超过|超出|超限)"),
    (OVERFLOW, r"(?:超过|超出) ~ (?:上下文|最大长度|最大输入|长度限制|长度上限)"),
]

# Under a 429, or beside the words of a throttle, these count tokens over time instead.
TOKEN_COUNTS = [
    (OVERFLOW, rf"(?:\b|input_|prompt_|total_)tokens?\b ~ {_OVER}"),
    (OVERFLOW, rf"{_OVER} ~ (?:\btokens\b|token (?:limit|count))|token limit"),
    (OVERFLOW, r"reduce the length of (?:the|your) (?:messages|prompt|input)"),
    (OVERFLOW, r"tokens? ~ (?:超过|超出|超限|过多)"),
]

# Words that leave no doubt, whichever code a gateway has put on them.
PLAIN_WORDS = [
    ("QUOTA", r"(?:hour|week|month|free) allocated quota"),
    ("RATE_LIMIT", r"allocated quota exceeded|error-code#(?:token|rate)-limit"),
    ("QUOTA", rf"(?:insufficient|not (?:have )?enough|out of|no remaining|negative)[ _](?:\w+ )?{_MONEY}"),
    ("QUOTA", rf"\b{_MONEY}\b ~ (?:too low|insufficient|exhausted|depleted|not enough|used up|run out|is (?:zero|empty|negative))"),
    ("QUOTA", rf"(?:requires more|have any|all available|\bno) credits|{_SPENT} ~ credits|positive balance"),
    ("QUOTA", rf"\bbudget (?:has been |is )?{_SPENT}|(?:exceeded|out of|over) (?:\w+ )?budget\b|key limit exceeded"),
    ("QUOTA", rf"{_SPENT} ~ (?:spend(?:ing)?|billing|credit)(?: hard)? (?:limit|cap)|(?:spend(?:ing)?|billing|credit)(?: hard)? (?:limit|cap) ~ {_SPENT}"),
    ("QUOTA", r"arrear|overdue|unpaid|past due|in good standing|billing ~ (?:not active|not enabled|disabled)"),
    ("QUOTA", r"(?:plan|subscription|trial|package) (?:has |is )?(?:expired|ended)|(?:user|token) quota is not enough"),
    ("QUOTA", r"free (?:tier|quota|trial) ~ (?:exhausted|used up)|(?:exhausted|used up) ~ free (?:tier|quota|trial)"),
    ("QUOTA", r"欠费|(?:余额|额度|积分|资源包|点数) ~ (?:不足|用尽|用完|耗尽)|(?:套餐|订阅) ~ [到过]期|预扣费额度失败"),
    ("TRANSPORT", r"upstream connect error|reset before headers|enable javascript and cookies"),
]

CODES = [
    (OVERFLOW, r"\w*context(?:length|window|size)(?:exceeded)?(?:error)?|1261|336007|336103"),
    (OVERFLOW, r"(?:request|payload|prompt|input)too(?:large|long)|tokenslimitreached|modelmaxprompttokensexceeded"),
    ("QUOTA", r"billing(?:notactive|hardlimitreached)|\w*arrear\w*|\w*overdue\w*|paymentrequired"),
    ("QUOTA", r"insufficient(?:userquota|balance|credits?|funds)(?:error)?|budgetexceeded|creditserror"),
    ("QUOTA", r"usage(?:limitreached|limitexceeded|notincluded)|exceededcurrentquotaerror|\w*resourcepackexhausted"),
    ("QUOTA", r"preconsumetokenquotafailed|allocationquotafreetieronly|setlimitexceeded|terminalquotaexhausted"),
    ("QUOTA", r"\w*spendlimit(?:exceeded|reached)|creditbalanceexhausted|1113|1304|1308|1309|1310|2056"),
    ("RATE_LIMIT", r"throttling(?!error)\w*|limit(?:requests|burstrate)|inflightbudgetexhausted|resourceexhausted"),
    ("RATE_LIMIT", r"\w*ratelimit(?:exceeded|reached|ed)\w*|\w*(?:request|server)limitexceeded|1302|1303"),
    ("MODEL_NOT_FOUND", r"(?:model|deployment)not(?:found|exist|open|supported|available)\w*|1211"),
    ("MODEL_NOT_FOUND", r"(?:unknown|invalid)model|modeldecommissioned|invalidendpointormodel\w*"),
    ("AUTH", r"(?:invalid|incorrect)apikey|apikey(?:invalid|expired)|invalidauthentication\w*"),
    ("INVALID_REQUEST", r"content(?:filter|policyviolation)|datainspectionfailed|sensitivewordsdetected"),
    ("SERVER", r"(?:engine|server)?(?:is)?overloaded(?:error)?|capacityexceeded"),
]

# Throttles are sent with these too, so a short wait in the error's own text overrules them.
VAGUE_CODES = [
    ("QUOTA", r"insufficientquota|billingerror|(?:account)?quota(?:exceeded|exhausted|limitreached)(?:error)?"),
]

THROTTLE_WORDS = [
    ("RATE_LIMIT", r"\brate[ -]limit|too many requests|throttled|too (?:frequent|fast|quickly)|slow down"),
    ("RATE_LIMIT", r"resource(?: has been)? ?exhausted|too many tokens, please wait"),
    ("RATE_LIMIT", r"限流|频繁|频率|速率|请求过[多快]|负载已饱和"),
]

# Any short wait overrules these.
VAGUE_WORDS = [
    ("QUOTA", rf"{_SPENT} ~ (?:quota|(?:usage|plan|session) limit)|(?:insufficient|out of) ~ quota"),
    ("QUOTA", rf"(?:quota|usage limit) (?:has been |is |was )?{_SPENT}"),
    ("QUOTA", r"payment (?:method )?(?:is )?required|(?:please|to) (?:top[ -]up|recharge|add (?:funds|credits))"),
    ("QUOTA", r"配额 ~ (?:不足|用尽|用完|耗尽)|额度 ~ (?:上限|超)|使用上限|请充值"),
]

WORDS = [
    ("MODEL_NOT_FOUND", r"\bmodels?\b\S* (?:\S+ ){0,2}(?:is |was |has been )?(?:not found|does ?n[o']t exist|not exist|decommissioned)"),
    ("MODEL_NOT_FOUND", r"(?:unknown|no such|invalid|unsupported) model\b(?! param| output| input)|not a valid model|model (?:id\w*|name) is invalid"),
    ("MODEL_NOT_FOUND", r"\Amodel: \S+\Z|no endpoints found for|no available channel|模型 ~ 不存在|无可用的?渠道"),
    ("TIMEOUT", r"timed[ -]out|(?<![\w'\"`.])time-?out\b(?! ?[='\"`]| must| param)|deadline exceeded|超时"),
    ("TRANSPORT", r"connection (?:reset|refused|closed|error)|econn(?:reset|refused)|socket hang up|unexpected eof|(?:h2|http/?2) ~ (?:protocol|stream) error"),
    ("SERVER", r"overloaded|(?:at|over|no) capacity|(?:server|service|system|model) (?:is )?(?:too )?busy"),
    ("SERVER", r"temporarily unavailable|service unavailable|internal (?:server )?error|bad gateway"),
    ("SERVER", r"(?:failed to get|no|empty) (?:a )?response from (?:the )?(?:provider|upstream)"),
    ("SERVER", r"(?:try again|retry) later|繁忙|过载|稍[后候][再重]试|内部错误"),
]

# An error within a 200 has no status of its own, and its type stands in for one.
TYPES = {
    r"ratelimiterror|toomanyrequests\w*|throttlingerror": 429,
    r"authenticationerror|unauthenticated|unauthorized": 401,
    r"permission(?:error|denied)|forbidden": 403,
    r"timeouterror|deadlineexceeded": 504,
    r"(?:api|server|internal|internalserver)error|internal|unavailable": 500,
    r"(?:invalid|bad)request(?:error)?|invalidargument": 400,
}

STATUSES = {
    **dict.fromkeys(range(500, 600), "SERVER"),
    **dict.fromkeys([408, 504, 522, 524], "TIMEOUT"),
    **dict.fromkeys([400, 422], "INVALID_REQUEST"),
    **dict.fromkeys([401, 403], "AUTH"),
    402: "QUOTA",
    413: OVERFLOW,
    429: "RATE_LIMIT",
}
