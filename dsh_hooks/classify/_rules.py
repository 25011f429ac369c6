"""What providers' words, codes and statuses mean. To teach it a new wording, add a line.

Each table is read from the top, and the first match wins. Patterns see lower-case text, in
which ` ~ ` stands for up to 40 characters of one sentence. A code is matched whole, without its
separators, so `ratelimitexceeded` also covers `rate_limit_exceeded` and `RateLimit.Exceeded`.
"""

# A rule is one line, however long.
# ruff: noqa: E501
# fmt: off

OVERFLOW = "CONTEXT_WINDOW_EXCEEDED"

_INPUT = r"(?:prompt|input|messages?|conversation|history|request|payload|body|context)"
_MONEY = r"(?:balance|credits?|funds|budget|wallet)"

INPUT_SIZE = [
    # A bad option or attachment is not cured by a shorter history.
    ("INVALID_REQUEST", r"(?:image|file|pdf|audio|video)s? ~ (?:exceeds?|too (?:large|big))"),
    (OVERFLOW, r"(?:exceed|overflow|longer than|larger than|too l|beyond|fit) ~ context"),
    (OVERFLOW, r"context[ _-](?:length|window|size|limit) ~ (?:exceed|overflow|full|reached|only)"),
    (OVERFLOW, r"max(?:imum)?[ _](?:\w+ )?(?:context|prompt|input|model|sequence|seq)[ _]len"),
    (OVERFLOW, r"max(?:imum)? (?:\w+ )?context (?:window|size)|greater than the context"),
    (OVERFLOW, rf"\b{_INPUT}(?: entity| size| length| content| text)?(?: is| are| was)? too (?:long|large|big)"),
    (OVERFLOW, r"(?:prompt|input|message)s?[ _](?:tokens?|length|size) ~ (?:exceed|too l|over the|must be)"),
    (OVERFLOW, r"(?:prompt|input|request|payload|body)(?: size)? exceed(?:s|ed)? ~ (?:size|length|bytes|max\w* tokens)"),
    (OVERFLOW, r"tokens? ~ exceed ~ (?:max(?:imum)? (?:message|input|prompt)|model'?s? (?:max|limit))"),
    (OVERFLOW, r"exceed(?:s|ed)? (?:the )?model(?:'s)? token limit|too many (?:input|prompt) tokens"),
    (OVERFLOW, r"range of (?:input|prompt) length|reduce the length of the (?:messages|prompt|input)"),
    (OVERFLOW, r"`inputs` (?:tokens \+|must have less than)|required for long context"),
    (OVERFLOW, r"(?:prompt|输入|上下文|对话|消息|提示词|请求体|文本) ~ (?:超长|过长|太长|过大)"),
    (OVERFLOW, r"(?:输入|上下文|对话|消息|提示词|prompt) ~ (?:长度|tokens?|窗口) ~ (?:超过|超出|超限)"),
    (OVERFLOW, r"(?:超过|超出) ~ (?:上下文|最大长度|最大输入|长度限制|长度上限)"),
]

# Words that leave no doubt, whichever code a gateway has put on them.
PLAIN_WORDS = [
    ("RATE_LIMIT", r"allocated quota exceeded|error-code#(?:token|rate)-limit"),
    ("QUOTA", rf"(?:insufficient|not enough|out of|no remaining|negative)[ _](?:\w+ )?{_MONEY}"),
    ("QUOTA", rf"{_MONEY} ~ (?:too low|insufficient|exhausted|depleted|not enough|used up|run out)"),
    ("QUOTA", r"(?:more|any|all available|purchase) credits|budget (?:has been |is )?exceeded"),
    ("QUOTA", r"exceeded ~ budget|(?:spend(?:ing)?|billing|credit)(?: hard)? (?:limit|cap)"),
    ("QUOTA", r"arrear|overdue|unpaid|past due|in good standing|billing ~ (?:not active|disabled)"),
    ("QUOTA", r"(?:plan|subscription|trial|package) (?:has |is )?(?:expired|ended)"),
    ("QUOTA", r"free (?:tier|quota|trial) ~ (?:exhausted|used up)|(?:user|token) quota is not enough"),
    ("QUOTA", r"欠费|(?:余额|额度|积分|资源包|点数) ~ (?:不足|用尽|用完|耗尽)|套餐 ~ [到过]期|预扣费额度失败"),
    ("TRANSPORT", r"upstream connect error|reset before headers|enable javascript and cookies"),
]

# Worded like money, but also used for limits that clear by themselves. A short stated wait decides.
VAGUE_CODES = [
    ("QUOTA", r"insufficientquota|(?:account)?quota(?:exceeded|exhausted|limitreached)(?:error)?")
]

CODES = [
    (OVERFLOW, r"\w*context(?:length|window|size)(?:exceeded)?(?:error)?|1261|336103"),
    (OVERFLOW, r"(?:request|payload|prompt|input)too(?:large|long)|tokenslimitreached"),
    (OVERFLOW, r"modelmaxprompttokensexceeded"),
    ("QUOTA", r"billing(?:notactive|hardlimitreached|error)|arrearage|accountoverdue\w*"),
    ("QUOTA", r"insufficient(?:userquota|balance|credits?|funds)(?:error)?|budgetexceeded"),
    ("QUOTA", r"usage(?:limitreached|limitexceeded|notincluded)|exceededcurrentquotaerror"),
    ("QUOTA", r"preconsumetokenquotafailed|allocationquotafreetieronly|setlimitexceeded"),
    ("QUOTA", r"paymentrequired|1113|1304|1308|1309|1310|2056"),
    ("RATE_LIMIT", r"throttling\w*|limit(?:requests|burstrate)|inflightbudgetexhausted"),
    ("RATE_LIMIT", r"\w*ratelimit(?:exceeded|reached|ed)\w*|toomanyrequests\w*|1302|1303"),
    ("MODEL_NOT_FOUND", r"(?:model|deployment)not(?:found|exist|open|supported|available)\w*"),
    ("MODEL_NOT_FOUND", r"(?:unknown|invalid)model|modeldecommissioned|invalidendpointormodel\w*|1211"),
    ("AUTH", r"(?:invalid|incorrect)apikey|apikey(?:invalid|expired)|invalidauthentication\w*"),
    ("INVALID_REQUEST", r"content(?:filter|policyviolation)|datainspectionfailed|sensitivewordsdetected"),
    ("SERVER", r"(?:engine|server)?(?:is)?overloaded(?:error)?"),
    ("TRANSPORT", r"edgeblockpage"),
]

VAGUE_WORDS = [
    ("QUOTA", r"exceeded (?:your |the )?(?:current )?quota|insufficient quota|out of quota"),
    ("QUOTA", r"(?:quota|usage limit) (?:has been |is |was )?(?:exceeded|exhausted|reached|used up)"),
    ("QUOTA", r"(?:hit|reached|exceeded) ~ (?:usage|plan|session) limit|payment required"),
    ("QUOTA", r"(?:配额|额度|限额) ~ (?:不足|用尽|用完|耗尽|上限|超)|使用上限|请充值"),
]

WORDS = [
    ("RATE_LIMIT", r"rate[ _-]?limit|too many requests|throttl|too (?:frequent|fast|quickly)|slow down"),
    ("RATE_LIMIT", r"resource(?: has been)? exhausted|too many tokens, please wait"),
    ("RATE_LIMIT", r"限流|频繁|频率|速率|请求过[多快]|负载已饱和"),
    ("MODEL_NOT_FOUND", r"model\b.{0,100}(?:not found|does ?n[o']t exist|not exist|decommissioned)"),
    ("MODEL_NOT_FOUND", r"(?:unknown|no such|invalid|unsupported) model|not a valid model|no endpoints found for"),
    ("MODEL_NOT_FOUND", r"no available channel|模型.{0,80}不存在|无可用的?渠道"),
    ("AUTH", r"(?:invalid|incorrect|missing|expired) (?:x-)?api[ _-]?key|api[ _-]?key ~ (?:not valid|invalid|expired)"),
    ("AUTH", r"(?:令牌|密钥) ~ (?:无效|过期)|无效的?(?:令牌|密钥)|(?:身份验证|鉴权|认证)失败"),
    ("TIMEOUT", r"timed[ -]out|\btime-?out\b(?! ?[=:'\"`]| must| param)|deadline exceeded|超时"),
    ("TRANSPORT", r"connection (?:reset|refused|closed|error)|econn(?:reset|refused)|socket hang up|unexpected eof"),
    ("SERVER", r"overloaded|(?:at|over|no) capacity|(?:server|service|system) (?:is )?(?:too )?busy"),
    ("SERVER", r"temporarily unavailable|service unavailable|internal (?:server )?error|bad gateway"),
    ("SERVER", r"try again later|繁忙|过载|稍[后候][再重]试|内部错误"),
]

# Inside a stream there is no status, and the error's type stands in for it.
TYPES = [
    ("RATE_LIMIT", r"ratelimiterror|resourceexhausted"),
    ("AUTH", r"(?:authentication|permission)error|unauthenticated|permissiondenied"),
    ("TIMEOUT", r"timeouterror|deadlineexceeded"),
    ("SERVER", r"(?:api|server|internal|internalserver)error|internal|unavailable"),
    ("INVALID_REQUEST", r"(?:invalid|bad)request(?:error)?|invalidargument"),
]

STATUSES = {
    **dict.fromkeys(range(500, 600), "SERVER"),
    **dict.fromkeys([408, 504, 522, 524], "TIMEOUT"),
    **dict.fromkeys([400, 422], "INVALID_REQUEST"),
    **dict.fromkeys([401, 403], "AUTH"),
    402: "QUOTA",
    413: OVERFLOW,
    429: "RATE_LIMIT",
}
