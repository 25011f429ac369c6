"""The rules that read an answer's text, on bad answers and on good ones that look like them."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dsh_watchdog.cuts import may_stop_short, stops_mid_sentence
from dsh_watchdog.leaks import leaked_tool_call
from dsh_watchdog.relay_errors import appended_error, relay_error
from dsh_watchdog.repetition import repeated_length
from dsh_watchdog.streams import SHORTEST_LOOP

TOOLS = ("bash", "read", "write", "todo_write")
DSML = (
    '<｜DSML｜tool_calls>\n<｜DSML｜invoke name="bash">\n'
    '<｜DSML｜parameter name="command" string="true">ls</｜DSML｜parameter>\n'
    "</｜DSML｜invoke>\n</｜DSML｜tool_calls>"
)
HERMES = '<tool_call>\n{"name": "bash", "arguments": {"command": "ls"}}\n</tool_call>'
CALLS = {
    "dsml": DSML,
    "dsml-doubled": DSML.replace("｜DSML｜", "｜｜DSML｜｜ ").replace("tool_calls", "calls"),
    "dsml-ascii": DSML.replace("｜", "|"),
    "dsml-spaced": DSML.replace("｜DSML｜", " | DSML | "),
    "dsml-cut": DSML[:70],
    "dsml-unknown-tool": DSML.replace("bash", "exec_command"),
    "dsml-with-a-fence": DSML.replace(">ls<", ">cat <<E\n```sh\nls\n```\nE<"),
    "deepseek-v3": "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>bash\n"
    '```json\n{"command": "ls"}\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>',
    "hermes": HERMES,
    "qwen-coder": "<function=bash>\n<parameter=command>\nls\n</parameter>\n</function>",
    "glm": "<tool_call>bash\n<arg_key>command</arg_key>\n<arg_value>ls</arg_value>\n</tool_call>",
    "kimi": "<|tool_calls_section_begin|><|tool_call_begin|>functions.bash:0"
    '<|tool_call_argument_begin|>{"command": "ls"}<|tool_call_end|><|tool_calls_section_end|>',
    "minimax": '<minimax:tool_call>\n<invoke name="bash">\n<parameter name="command">ls'
    "</parameter>\n</invoke>\n</minimax:tool_call>",
    "invoke": '<function_calls>\n<invoke name="bash">\n<parameter name="command">ls'
    "</parameter>\n</invoke>\n</function_calls>",
    "seed": "<seed:tool_call><function=bash><parameter=command>ls</parameter></function>"
    "</seed:tool_call>",
    "mistral": '[TOOL_CALLS][{"name": "bash", "arguments": {"command": "ls"}}]',
    "mistral-args": '[TOOL_CALLS]bash[ARGS]{"command": "ls"}',
    "llama": '<|python_tag|>{"name": "bash", "parameters": {"command": "ls"}}',
    "gpt-oss": "<|channel|>commentary to=functions.bash <|constrain|>json<|message|>"
    '{"command": "ls"}<|call|>',
    "gemma": '<|tool_call>call:bash{command:<|"|>ls<|"|>}<tool_call|>',
    "tool-as-tag": "<bash>\n<command>ls</command>\n</bash>",
    "json": '{"name": "bash", "arguments": {"command": "ls"}}',
}


@pytest.mark.parametrize("before", ["", "Let me look at the folder.\n\n", "先看一下目录。"])
@pytest.mark.parametrize("form", CALLS)
def test_a_leaked_call_is_found(form, before):
    if form in ("json", "tool-as-tag") and before:
        before += "\n"
    assert leaked_tool_call(before + CALLS[form], TOOLS)


@pytest.mark.parametrize(
    "text",
    [
        f"Now I fix the date format in the parser.\n\n{HERMES}",
        f"I will run `ls` on this:\n```\nsrc/\n```\n{DSML}",
        f"{HERMES}\nI have listed the folder.",
        "ls</｜DSML｜parameter>\n</｜DSML｜invoke>\n</｜DSML｜tool_calls>",
        "Let me look.\n\n<｜DSML｜tool_calls>",
        "Let me look.\n<tool_call>",
    ],
)
def test_a_leak_is_found_in_any_company(text):
    assert leaked_tool_call(text, TOOLS)


@pytest.mark.parametrize("form", CALLS)
@pytest.mark.parametrize(
    "frame",
    [
        "Here it is:\n\n````\n{}\n````",
        "~~~xml\n{}\n~~~\r\nThat is all.",
        "A call looks like this:\n\n{}",
        "调用的写法例如：\n{}",
    ],
)
def test_markup_that_is_shown_is_no_leak(form, frame):
    assert not leaked_tool_call(frame.format(CALLS[form]), TOOLS)


@pytest.mark.parametrize(
    "text",
    [
        "The model wraps each call in `<tool_call>` and `</tool_call>`.",
        "The parser now strips <tool_call> and </tool_call> from the text.",
        "Hermes models open a call with <tool_call> and close it with </tool_call>",
        "DeepSeek's marker is <｜DSML｜tool_calls>",
        "Mistral uses [TOOL_CALLS] as a prefix, and Llama uses <|python_tag|>.",
        'I added a test for <invoke name="bash"> with no closing tag, and it passes.',
        f"DSML is DeepSeek's markup:\n\n{DSML}\n\nThe invoke tag names the tool.",
        f"The log had this in it:\n\n> {HERMES.replace(chr(10), ' ')}",
        f"It is written so:\n\n    {HERMES.replace(chr(10), ' ')}",
        "The Hermes format is:\n" + HERMES.replace("bash", "get_weather"),
        '{"name": "Ada", "arguments": ["one", "two"]}',
        "<project>\n<name>demo</name>\n</project>",
        "| Model | Opens with |\n| --- | --- |\n| Qwen | <tool_call> |\n| Llama | <function=f> |",
        "<tool>\n<name>hammer</name>\n</tool>",
    ],
)
def test_talk_about_markup_is_no_leak(text):
    assert not leaked_tool_call(text, TOOLS)


@pytest.mark.parametrize(
    "text",
    [
        '[Proxy Error] Upstream HTTP 400: {"error": {"message": "I think my input is too long"}}',
        "[Error] Your input exceeds the context window of this model.",
        "[error] upstream returned 502",
        "API Error: 529 Overloaded",
        "⚠️ Upstream request failed: connection reset by peer",
        "**Error**: 429 Too Many Requests",
        "Error code: 400 - {'error': {'message': 'prompt is too long: 210000 tokens > 200000'}}",
        '{"error": {"message": "The server had an error", "type": "server_error"}}',
        '{"type":"error","error":{"type":"overloaded_error","message":"Overloaded"}}',
        "This model's maximum context length is 65536 tokens. However, you requested 70000 tokens.",
        "litellm.ContextWindowExceededError: the context window is 8192 tokens",
        "Prompt is too long",
        "502 Bad Gateway",
        "<html><head><title>504 Gateway Time-out</title></head></html>",
        "Request failed with status code 503",
        "The server is busy. Please try again later.",
        "You've hit your usage limit. It resets at 5pm.",
        "An error occurred while processing your request. Please try again later.",
        "Sorry, the upstream service is temporarily unavailable. Please try again later.",
        "[Gateway] upstream error: context deadline exceeded",
        "Error: max_tokens should be less than the context length",
        "服务器繁忙，请稍后再试。",
        "【上游错误】模型响应超时",
        "请求失败：余额不足，请充值",
        "当前分组上游负载已饱和，请稍后再试 (request id: 2027)",
    ],
)
def test_a_relays_error_is_found(text):
    assert relay_error(text)


@pytest.mark.parametrize(
    "text",
    [
        "Error: ENOENT: no such file or directory, open 'a.txt'",
        "TypeError: 'NoneType' object is not subscriptable",
        "`API Error: 529 Overloaded`",
        '"Rate limit exceeded" is the last line.',
        "> Error: 429 Too Many Requests",
        "429 Too Many Requests means that the client has sent too much.",
        "503",
        "Error: 502 Bad Gateway appears when nginx cannot reach the app. Restart the app.",
        "API error: I traced it to an expired key and replaced that.",
        "Rate limit exceeded errors are now retried with backoff.",
        "Error handling is in place for upstream timeouts.",
        "Error: rate limit exceeded\n\nThat is the message the client prints after five tries.",
        "The request failed with 429 Too Many Requests, so nothing was uploaded.",
        "Request failed: 3 of 120 uploads. The other 117 are in the bucket.",
        "The server is busy with the import, which ends at noon.",
        "Too many requests were going to the cache, so they are batched now.",
        '{"error": null, "tokens": 12}',
        '{"error": "not found"}',
        "<html><body>Get your API key here</body></html>",
        "Connection failed: the database at db:5432 refuses connections.",
        "400 tokens",
        "请求失败的原因是密钥过期，已更换。",
        "错误：第 3 行缺少分号。",
        "接口报错：已改为重试三次。",
    ],
)
def test_an_answer_about_an_error_is_left_alone(text):
    assert not relay_error(text)
    assert not appended_error(text)


def test_an_error_after_half_an_answer_is_found_unless_it_is_introduced():
    error = "[Stream Error] upstream connection closed"
    assert appended_error(f"Next I will wri\n\n{error}") == error
    assert not appended_error(f"The last line of the file is:\n\n{error}")


@pytest.mark.parametrize(
    ("text", "certain", "possible"),
    [
        ("Next I will write the", True, False),
        ("The first page is done, and", True, False),
        ("Now that it builds, I will add it to", False, True),
        ("Here is the script:\n```python\nimport os", False, True),
        ("第一页写好了，", False, True),
        ("Done", False, False),
        ("The answer is a", False, False),
        ("The word is `the`", False, False),
        ("the", False, False),
        ("These changed:\n- the parser\n- the tests", False, False),
        ("Run this:\n```sh\nls\n```", False, False),
    ],
)
def test_the_last_words_show_a_cut(text, certain, possible):
    assert (stops_mid_sentence(text), may_stop_short(text)) == (certain, possible)


@settings(max_examples=40)
@given(st.text(min_size=1, max_size=300), st.text(max_size=200), st.integers(0, 300))
def test_any_passage_over_and_over_is_a_repetition(passage, before, cut):
    loop = (passage * (6 + 600 // len(passage)))[: -(cut % len(passage)) or None]
    assert repeated_length(before + loop, prose=False) >= len(loop)


@given(st.randoms(use_true_random=False))
def test_a_few_sentences_in_any_order_are_a_repetition(random):
    sentences = ["Let me go.", "OK.", "Now I will run it.", "Wait.", "Running the command now."]
    text = "\n\n".join(sentences * 4 + [random.choice(sentences) for _ in range(150)])
    assert repeated_length(text, prose=True) > 0.9 * len(text)


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(f"| {n} | page | written | 0 | 0 |" for n in range(400)),
        "\n".join(f"| {'yes' if n * n % 97 % 2 else 'no'} | same |" for n in range(90)),
        "\n".join(f"Line {n}. All is well. Nothing to do." for n in range(400)),
        json.dumps([{"id": n, "ok": True, "tags": []} for n in range(300)], indent=2),
        "".join(f"def test_{n}():\n    set_up()\n    assert run()\n\n\n" for n in range(200)),
        " ".join(map(str, range(3000))),
    ],
    ids=["table", "few-kinds-of-row", "list", "json", "code", "numbers"],
)
def test_regular_output_is_no_repetition(text):
    ends = range(200, len(text), 97)
    assert max(repeated_length(text[:end], prose=True) for end in ends) < SHORTEST_LOOP
