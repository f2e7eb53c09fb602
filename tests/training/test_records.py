"""Every part of a record is learnt in the context that it has when sampled, or is context, or the record is refused."""

import pytest
from training_data import PLAIN, assistant, bytes_with, examples, rows_of, shown, user, write_records

from opwright.errors import InputFileError
from opwright.models.chat import ChatTemplate
from opwright.training.report import Report

SYSTEM = {"role": "system", "content": "S"}
EXCHANGE = [user("Q"), assistant("A")]
CALLS = [{"type": "function", "function": {"name": "f", "arguments": {"x": 1}}}]
FORGETFUL = PLAIN.replace("m.content", "m.content if loop.last else m.content.split('</think>')[-1]")
WITH_CALLS = "{{ tools | tojson if tools }}" + PLAIN.replace(
    "<end>", "{{ m.tool_calls | tojson if m.tool_calls }}<end>"
)


def rows(record, template=PLAIN, **settings):
    return [shown(row) for row in rows_of(record, bytes_with(template), **settings)]


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({"messages": EXCHANGE * 2}, "<user>Q<end><assistant>«A<end>»" * 2),
        ({"prompt": [*EXCHANGE, user("Q")], "completion": [assistant("B")]}, "A<end><user>Q<end><assistant>«B<end>»"),
        ({"messages": [user("Q"), assistant("A", weight=0), *EXCHANGE]}, "A<end><user>Q<end><assistant>«A<end>»"),
        ({"messages": [assistant("Hi"), *EXCHANGE]}, "<assistant>Hi<end><user>Q<end><assistant>«A<end>»"),
        ({"system": "S", "messages": EXCHANGE}, "<system>S<end><user>Q<end><assistant>«A<end>»"),
        ({"prompt": "Q", "messages": EXCHANGE, "label": True, "input": ""}, "<user>Q<end><assistant>«A<end>»"),
        ({"prompt": "Q", "completion": "A", "text": "QA"}, "Q«A\n»"),
        ({"text": "bad film", "label": 0}, "«bad film\n»"),
    ],
)
def test_what_is_learnt(record, expected):
    [row] = rows(record)
    assert row.endswith(expected)
    assert row.count("«") == expected.count("«")


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"text": "Q", "completion": "A"}, '"completion" would be dropped'),
        ({"text": "yes or no?", "Answer": "yes"}, '"Answer" would be dropped'),
        ({"system": "S", "prompt": "Q", "completion": "A"}, '"system" would be dropped'),
        ({"system": "T", "messages": [SYSTEM, *EXCHANGE]}, '"system" would be dropped'),
        ({"messages": EXCHANGE, "completion": "B"}, '"completion" would be dropped'),
        ({"prompt": "Q", "completion": "A", "tools": CALLS}, '"tools" would be dropped'),
        ({"prompt": "Q", "completion": "A", "label": False}, "its label is false"),
        ({"messages": EXCHANGE, "label": 0}, "its label is 0"),
        ({"messages": EXCHANGE, "weight": 0}, "weight must be 1"),
        ({"messages": [user("Q"), assistant("A", weight=0.5)]}, "weight must be 0, for context, or 1"),
        ({"messages": [user("Q"), assistant("A", weight=0)]}, "nothing to learn"),
        ({"messages": [user([{"type": "image", "text": "x"}]), assistant("A")]}, 'part of type "image"'),
        ({"messages": EXCHANGE, "tools": "f(x)"}, "tools must be a list"),
        ({"messages": [user("Q"), assistant("", tool_calls=[{"name": "f", "arguments": "{"}])]}, "must be an object"),
        ({"messages": [user("Q"), assistant("A", reasoning="\ud800")]}, "half of a surrogate pair"),
        ({"messages": EXCHANGE, "tools": ['{"function": ' * 600 + "1" + "}" * 600]}, "nested more than 64 deep"),
        ({"messages": EXCHANGE, "tools": CALLS}, "drops the tools"),
        ({"messages": [user("Q"), assistant(None, tool_calls=CALLS)]}, "drops the tool_calls of message 2"),
        ({"messages": [user("Q"), assistant("A", reasoning_content="A")]}, "drops the reasoning_content of message 2"),
        ({"messages": [user("Q"), assistant("A", function_call={"name": "f"})]}, "drops the function_call"),
    ],
)
def test_what_is_refused(record, message):
    with pytest.raises(InputFileError, match=f"^data:7: .*{message}"):
        rows(record)


@pytest.mark.parametrize(
    ("template", "message"),
    [
        (PLAIN.replace("in messages", "in messages if m.role != 'system'"), r"drops the content of message 1 \(sys"),
        (PLAIN.replace("m.content", "m.content.split('</think>')[-1]"), "drops the content of message 3 .* at 'R'"),
        (PLAIN.replace("%}<assistant>", "%}<assistant>Well,"), "prompts for message 3 with 'Well,'"),
    ],
)
def test_a_template_that_cannot_teach_a_chat_is_refused(template, message):
    with pytest.raises(InputFileError, match=f"^data:7: the chat template {message}.*--chat-template FILE"):
        rows({"messages": [SYSTEM, user("Q"), assistant("<think>R</think>A")]}, template)


def test_an_answer_that_later_turns_rewrite_has_its_own_row():
    assert rows({"messages": [user("Q"), assistant("<think>R</think>A")] * 2}, FORGETFUL) == [
        "<user>Q<end><assistant>«<think>R</think>A<end>»",
        "<user>Q<end><assistant>A<end><user>Q<end><assistant>«<think>R</think>A<end>»",
    ]


def test_a_call_is_learnt_and_strings_of_json_are_objects():
    def record(tools, arguments):
        called = assistant(None, tool_calls=[{"name": "f", "arguments": arguments}])
        return {"tools": tools, "messages": [user("Q"), called, {"role": "tool", "content": "2"}, assistant("A")]}

    assert rows(record('[{"name":"f"}]', '{"x":1}'), WITH_CALLS) == [
        '[{"name": "f"}]<user>Q<end><assistant>«[{"name": "f", "arguments": {"x": 1}}]<end>»'
        "<tool>2<end><assistant>«A<end>»"
    ]


def test_a_records_settings_reach_the_template_and_an_answer_always_ends():
    template = "{{ mode }}" + PLAIN.replace("<end>", "")
    record = {"messages": EXCHANGE, "chat_template_kwargs": {"mode": "brief"}}
    assert rows(record, template) == ["brief<user>Q<assistant>«A\n»"]


def test_fields_that_only_describe_a_record_are_named():
    rows({"text": "a", "id": 1, "source": "b"}, report=(report := Report()))
    assert report.fields_left == ["id", "source"]


@pytest.mark.parametrize(("template", "length"), [(PLAIN, 10**6), (FORGETFUL, 512)], ids=["whole", "cut"])
def test_the_work_on_a_chat_grows_with_its_length(monkeypatch, template, length):
    render, rendered = ChatTemplate.render, []

    def counted(self, messages, **settings):
        rendered[-1] += len(messages)
        return render(self, messages, **settings)

    monkeypatch.setattr(ChatTemplate, "render", counted)
    for exchanges in (50, 500):
        rendered.append(0)
        rows({"messages": [user("Q"), assistant("<think>R</think>A")] * exchanges}, template, length=length)
    assert rendered[1] < 11 * rendered[0]


def test_a_long_chat_is_right_with_a_template_that_counts_its_turns():
    template = PLAIN.replace("<end>", "{{ loop.index }}<end>")
    expected = "".join(f"<user>Q{n}<end><assistant>«A{n + 1}<end>»" for n in range(1, 80, 2))
    assert rows({"messages": EXCHANGE * 40}, template) == [expected]


@pytest.mark.parametrize("form", ["text", "completion", "chat"])
def test_a_long_record_is_tokenized_a_piece_at_a_time(monkeypatch, form):
    text, tokenizer, sizes = "a few words " * 100_000, bytes_with(PLAIN), []
    encode = tokenizer.encode
    monkeypatch.setattr(tokenizer, "encode", lambda texts: sizes.append(sum(map(len, texts))) or encode(texts))
    forms = {"completion": {"prompt": "Q", "completion": text}, "chat": {"messages": [user("Q"), assistant(text)]}}
    assert len(rows_of(forms.get(form, {"text": text}), tokenizer, 1000)) == (1200 if form == "text" else 1)
    assert max(sizes) < len(text) / 3


def test_the_rows_of_a_record_are_held_out_together(tmp_path):
    write_records(tmp_path / "a.jsonl", *[{"messages": [user("Q"), assistant("<think>R</think>A")] * 3}] * 10)
    data = examples(tmp_path / "a.jsonl", bytes_with(FORGETFUL), 128)
    assert (len(data), len(list(data.held_out_batches(1, 16)))) == (27, 3)
