"""What is learnt of a chat, with each of the real templates in TRL's wheel, beside transformers' rendering."""

import importlib.util
import json
import re
from pathlib import Path
from unittest import mock

import pytest
from training_data import TODAY, assistant, rows_of, shown, user

from opwright.errors import InputFileError
from opwright.models.chat import ChatTemplate
from opwright.models.tokenizer import Tokenizer

pytestmark = pytest.mark.peer
SPECIAL = {"bos_token": "<s>", "eos_token": "</s>"}
CITY = {"type": "object", "properties": {"city": {"type": "string", "description": "Where"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "forecast", "description": "The weather", "parameters": CITY}}]
CALL = {"type": "function", "id": "call00001", "function": {"name": "forecast", "arguments": {"city": "Oslo"}}}
RESULT = {"role": "tool", "name": "forecast", "tool_call_id": "call00001", "content": "#sleet"}
# What must be kept of a message is each word that begins with #, and a call's name and values.
CHATS = {
    "one turn": [user("#ask"), assistant("#reply")],
    "system": [{"role": "system", "content": "#rules"}, user("#ask"), assistant("#reply")],
    "several turns": [m for n in range(3) for m in (user(f"#ask{n}"), assistant(f"#reply{n}"))],
    "many turns": [m for n in range(10, 30) for m in (user(f"#ask{n}"), assistant(f"#reply{n}"))],
    "weight 0": [user("#ask"), assistant("#bad", weight=0), user("#again"), assistant("#good")],
    "tools offered": [user("#ask"), assistant("#reply")],
    "tools called": [user("#ask"), assistant("", tool_calls=[CALL]), RESULT, assistant("#reply")],
    "think": [m for n in range(2) for m in (user(f"#ask{n}"), assistant(f"<think>\n#why{n}\n</think>\n\n#reply{n}"))],
    "reasoning": [
        m for n in range(2) for m in (user(f"#ask{n}"), assistant(f"#reply{n}", reasoning_content=f"#why{n}"))
    ],
}
PLAIN_CHATS = {"one turn", "system", "several turns", "many turns", "weight 0"}
TAKEN = {  # so that refusing everything cannot pass
    "qwen3": set(CHATS),
    "qwen2_5": set(CHATS) - {"reasoning"},
    "llama3_1": set(CHATS) - {"reasoning"},
    "llama3_2": set(CHATS) - {"reasoning"},
    "gptoss": set(CHATS) - {"reasoning"},
    "llama3": PLAIN_CHATS | {"think"},
    "llama3_1_v2": PLAIN_CHATS | {"think"},
    "gemma3": PLAIN_CHATS | {"think"},
    "smollm2": PLAIN_CHATS | {"think"},
    "deepseek_r1_distill_v2": PLAIN_CHATS,
}


def templates():
    spec = importlib.util.find_spec("trl")  # it is never imported
    files = Path(spec.origin).with_name("chat_templates").glob("*.jinja") if spec else []
    return {path.stem: path for path in sorted(files)}


class Bytes(Tokenizer):
    closing = (0,)

    def __init__(self, name):
        self.template = ChatTemplate(templates()[name].read_text("utf-8"), SPECIAL, name)

    def chat(self):
        return self.template


def peer_text(template, messages, tools, prompt):
    from transformers.utils.chat_template_utils import render_jinja_template

    with mock.patch("transformers.utils.chat_template_utils.datetime", now=lambda: TODAY):
        return render_jinja_template(
            [messages], tools, chat_template=template, add_generation_prompt=prompt, **SPECIAL
        )[0][0]


def learnt(rows):
    """Each run of learnt bytes, with all that stands before it."""
    for row in map(shown, rows):
        before = ""
        for part in row.split("»")[:-1]:
            context, answer = part.split("«")
            yield before + context, answer
            before += context + answer


def words(message):
    text = f"{message['content']} {message.get('reasoning_content', '')}"
    return [word for word in text.split() if word[0] == "#"] + ["forecast", "Oslo"] * ("tool_calls" in message)


@pytest.mark.parametrize("name", templates())
def test_a_chat_is_learnt_as_it_is_sampled_or_else_refused(name):
    tokenizer, taken, refusals = Bytes(name), set(), []
    for case, messages in CHATS.items():
        tools = TOOLS if case.startswith("tools") else None
        try:
            found = list(learnt(rows_of({"messages": messages, "tools": tools}, tokenizer)))
        except InputFileError as error:
            refusals.append(str(error))
            continue
        taken.add(case)
        answers = [
            i for i, message in enumerate(messages) if message["role"] == "assistant" and "weight" not in message
        ]
        for index, (context, answer) in zip(answers, found, strict=True):
            assert context == peer_text(tokenizer.template.text, messages[:index], tools, True), case
            whole = peer_text(tokenizer.template.text, messages[: index + 1], tools, False)
            assert whole.removesuffix(tokenizer.template.next_prompt) == context + answer.removesuffix("\0"), case
            assert all(word in answer for word in words(messages[index])), case
            assert not answer.rstrip().endswith(tuple(words(messages[index]))), f"{case}: nothing ends the turn"
            asked = (message for message in messages[:index] if message["role"] != "assistant")
            assert all(word in context for message in asked for word in words(message)), case
            assert not tools or "forecast" in context, case
    assert all(re.match("data:7: the chat template .*--chat-template FILE$", text, re.S) for text in refusals)
    assert taken == TAKEN.get(name, taken)


def test_the_wheel_has_the_templates():
    assert set(TAKEN) < set(templates())


def test_qwen3_learns_a_call_and_each_turns_reasoning():
    tokenizer = Bytes("qwen3")
    messages = [user("?"), assistant(None, tool_calls=[CALL]), RESULT, assistant("Wet")]
    call = '<tool_call>\n{"name": "forecast", "arguments": {"city": "Oslo"}}\n</tool_call>'
    assert [answer for _, answer in learnt(rows_of({"messages": messages}, tokenizer))] == [
        f"<think>\n\n</think>\n\n{text}<|im_end|>\n" for text in (call, "Wet")
    ]
    first, second = (f"<|im_start|>user\n#ask{n}<|im_end|>\n<|im_start|>assistant\n" for n in range(2))
    assert list(map(shown, rows_of({"messages": CHATS["think"]}, tokenizer))) == [
        f"{first}«<think>\n#why0\n</think>\n\n#reply0<|im_end|>\n»",
        f"{first}#reply0<|im_end|>\n{second}«<think>\n#why1\n</think>\n\n#reply1<|im_end|>\n»",
    ]


@pytest.mark.parametrize(
    ("name", "case", "part"),
    [("smollm2", "tools called", "tool_calls of message 2"), ("deepseek_r1_distill", "think", "content of .*#why0")],
)
def test_what_a_template_drops_is_named(name, case, part):
    with pytest.raises(InputFileError, match=f"data:7: the chat template drops the {part}.*--chat-template FILE"):
        rows_of({"messages": CHATS[case]}, Bytes(name))


@pytest.mark.parametrize("name", ["llama3_1", "qwen3"])
def test_nulls_and_strings_of_json_change_nothing(name):
    call = CALL | {"function": {"name": "forecast", "arguments": '{ "city":"Oslo" }'}}
    messages = [user("#ask", tool_calls=None), assistant(None, tool_calls=[call]), RESULT]
    record = {"messages": [*messages, assistant("#reply", tool_calls=[])], "tools": json.dumps(TOOLS)}
    assert rows_of(record, Bytes(name)) == rows_of({"messages": CHATS["tools called"], "tools": TOOLS}, Bytes(name))
