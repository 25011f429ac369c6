"""Tells a tool call that was written as text from an answer that explains such markup.

Markup in code fences, in backticks or in a quotation is never a leak. Elsewhere it depends on
whether it names a tool that the model has, whether the answer ends with it, and on the words
around it.
"""

import re
from collections.abc import Sequence

# Patterns stay text until `re` first needs them, which keeps them out of the host's start.
_BAR = r"[|｜‖]{1,2}"
_NAME = r"[\w.:-]{1,80}"
_DSML = rf"\s?{_BAR}\s?DSML\s?{_BAR}\s?"
_WRAPPER = r"(?:\w{1,12}:)?(?:tool_?calls?|function_?calls?|tool_use|tool_code|TOOLCALL)"
_CALL = "|".join(
    [
        rf"<{_DSML}(?:\w{{0,12}}calls>\s*(?:<|\Z)|(?:invoke|parameter)\s+name\s*=)",  # DeepSeek
        # DeepSeek V3, Kimi, Llama, Granite, Gemma, Command R and others use special tokens.
        rf"<{_BAR}(?:tool[▁_]?calls?\w*(?:▁begin)?|python_tag|START_ACTION)(?:{_BAR})?>"
        rf"\s*(?:[<\[{{]|{_NAME}\s?[<({{]|\Z)",
        rf"(?:<\|start\|>assistant\s?)?<\|channel\|>\w+ to={_NAME}",  # gpt-oss
        rf"\[TOOL_CALLS?\]\s*(?:[\[{{]|{_NAME}[\[{{])",  # Mistral
        # Hermes, Qwen, GLM, MiniMax and Seed use XML, with JSON or more XML in it.
        rf"<{_WRAPPER}>\s*(?:[<\[{{]|{_NAME}\s*(?:<arg_key>|</|[({{])|\Z)",
        r"<(?:\w{1,12}:)?(?:invoke|tool_call|tool_use|function)\s+name\s*=",
        rf"<function={_NAME}>",
        r"<start_function_call>|<tool>\s*\{",
    ]
)
# What is left when a relay's parser has swallowed the start of a call.
_LAST_TAG = rf"</{_DSML}\w+>\Z|(?:\n|>)\s*</(?:{_WRAPPER}|invoke)>\Z"
_BARE_CALL = (
    r'^(?:\[\s*)?\{\s*(?:"type":\s*"\w+",\s*)?"(?:name|tool)":\s*"(?P<json>[\w.-]+)",'
    r'\s*"(?:arguments|parameters|input)":(?=[\s\S]*[}\]]\Z)'
    r"|^<(?P<tag>\w+)>\s*<\w+>(?=[\s\S]*</(?P=tag)>\Z)"
)
_FENCED = r"(?ms)^[ \t]*(`{3,}|~{3,})[^\n`]*$.*?(?:^[ \t]*\1[`~]*[ \t\r]*$|\Z)"
_QUOTED = r"(?m)(`{1,3})[^`\n].{0,400}?\1|^ {0,3}> .*$"
_INDENTED = r"\n\n(?: {4}|\t)[ \t]*\Z"
_ANNOUNCES_EXAMPLE = (
    r"(?i)(?:\bexample\b|for instance|looks? like|like (?:this|so)|e\.g\.|such as"
    r"|例如|示例|比如|例子|像这样|形如|格式[如是为])[^\n]{0,80}\Z"
)
_ABOUT_MARKUP = (
    r"(?i)\b(?:examples?|markup|syntax|formats?|tags?|markers?|tokens?|templates?|pars(?:ers?|es)|dsml|xml"
    r"|emits?|emitted|leak(?:s|ed)?|wraps?|wrapped|(?:tool|function)[- ]call(?:s|ing)?)\b"
    r"|格式|标记|标签|语法|示例|模板|解析|工具调用"
)


def leaked_tool_call(text: str, tools: Sequence[str]) -> bool:
    """Whether the model meant to call a tool, and wrote the call into `text` instead."""
    if not any(sign in text for sign in "<[{"):
        return False
    text = _without_code(text).rstrip()
    call = re.search(_CALL, text)
    if call is None:
        bare = re.search(_BARE_CALL, text.lstrip(), re.MULTILINE)
        if bare and (bare["json"] or bare["tag"]) in tools:
            return not re.search(_ANNOUNCES_EXAMPLE, text.lstrip()[: bare.start()].rstrip())
        return bool(re.search(_LAST_TAG, text[-100:]) and "parameter>" in text)
    before, markup = text[: call.start()], text[call.start() :]
    if re.search(_INDENTED, before) or re.search(_ANNOUNCES_EXAMPLE, before.rstrip()[-200:]):
        return False
    after = _words_after(markup)
    names_a_tool = not set(tools).isdisjoint(re.findall(r"[\w-]+", markup[:200]))
    on_its_own_line = not before.rpartition("\n")[2].strip()
    if not after and names_a_tool:
        return True
    explains = re.search(_ABOUT_MARKUP, f"{before[-400:]} {after[:400]}")
    return not explains and (not after or on_its_own_line)


def _without_code(text: str) -> str:
    """Code before the first call is masked. From there on backticks are part of its arguments."""
    masked = re.sub(_QUOTED, _blank, re.sub(_FENCED, _blank, text))
    if call := re.search(_CALL, masked):
        return masked[: call.start()] + text[call.start() :]
    return masked


def _blank(match: re.Match[str]) -> str:
    return "_" * len(match[0])


def _words_after(markup: str) -> str:
    """The prose that follows the last closing tag. A call that never closes has none."""
    closers = list(re.finditer(r"</[^<>\n]{1,40}>|<[^<>\n]{0,40}(?:end|call)[|｜]>", markup))
    if closers:
        rest = markup[closers[-1].end() :]
        return "" if rest.lstrip().startswith("<") else rest.strip()
    json_end = max(markup.rfind("}"), markup.rfind("]"))
    balanced = markup.count("{") == markup.count("}") and json_end > 0
    if balanced:
        return markup[json_end + 1 :].strip()
    # Without arguments, a tag that is followed by words is only being named.
    return "" if re.search(r'[{\n]|">\S', markup) else markup.rpartition(">")[2].strip()
