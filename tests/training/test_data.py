"""Data files as people save them."""

import json
import tracemalloc

import pytest
from training_data import assistant, examples, user

from opwright.errors import InputFileError
from opwright.models.tokenizer import Tokenizer
from opwright.training import documents
from opwright.training.report import Report

RECORDS = [
    {"text": "naïve \u2028 line\r\n"},
    {"prompt": "2 + 2", "completion": " = 4", "id": 7},
    {"text": "x" * 99_000},
]
LINES = "\n".join(json.dumps(record, ensure_ascii=False) for record in RECORDS)


def load(path, data, length=16, report=None):
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    return examples(path, Tokenizer(), length, report)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.jsonl", "\n" + LINES.replace("}\n", "}\r\n\r\n")),
        ("a.json", LINES),
        ("a.txt", LINES),
        ("a.json", json.dumps(RECORDS)),
        ("a.JSONL", json.dumps(RECORDS, indent="\t").replace("\n", "\r\n")),
    ],
    ids=["blank lines", "lines as json", "lines as txt", "array", "indented array"],
)
def test_the_way_a_file_was_saved_changes_nothing(tmp_path, encoding, name, text):
    assert (
        load(tmp_path / name, text.encode(encoding)).fingerprint == load(tmp_path / "b.jsonl", LINES + "\n").fingerprint
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LINES + '\n\n{"text": "open"\n{"text": "b"}', ":5: not valid JSON"),
        ('[\n{"text": "a"},\n{"text":\n b}]', ":4: not valid JSON"),
        ('[{"text": "a"}\n', ":2: not valid JSON"),
        ('[{"text": "a"}]\n[]', ":2: there is more after"),
        ('{"text": "a"}\n"b"', ":2: a record must be a JSON object"),
        ('{"text": "a"}\n{"text": 5}', ":2: text must be a string"),
        ('{"prompt": "a", "answer": "b"}', r":1: a record needs .* \(its keys: prompt, answer\)"),
        ('{"text": "\\ud800"}', ":1: text holds half of a surrogate pair"),
        ('{"messages": [{"role": "user", "content": "a"}]}', ":1: no message has the role assistant"),
        ('{"messages": [{"role": "gpt", "content": "a"}]}', ":1: the role of message 1 is 'gpt'"),
        ('{"messages": [{"role": "assistant"}]}', ":1: the content of message 1 must be a string"),
        (json.dumps({"messages": [user("q"), assistant("a")]}), ":1: the model has no chat template; pass one"),
        ('{"prompt": "a", "completion": "b", "prompt": "c"}', ':1: "prompt" is given twice'),
        ("[" * 100_000, ":1: the record is nested too deeply"),
        (LINES.encode() + b'\n{"text": "caf\xe9"}', ":4: not UTF-8"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_record_is_reported_with_its_line(tmp_path, text, message):
    with pytest.raises(InputFileError, match="data.jsonl" + message):
        load(tmp_path / "data.jsonl", text)


@pytest.mark.parametrize("text", ["", "[]", '{"text": ""}'])
def test_empty_data_is_refused(tmp_path, text):
    with pytest.raises(InputFileError, match="nothing to train on"):
        load(tmp_path / "data.jsonl", text)


def test_what_does_not_fit_is_reported(tmp_path):
    records = [{"prompt": "p" * n, "completion": "cccc"} for n in (2, 6, 9, 7)]
    load(tmp_path / "data.jsonl", "\n".join(map(json.dumps, records)), 8, report := Report())
    assert [warning.replace(str(tmp_path / "data.jsonl"), "") for warning in report.warnings] == [
        "2 records cut short by --seq-len 8; the first is at :2",
        "1 record left out, with no answer within --seq-len 8; the first is at :3",
    ]


def test_an_epoch_predicts_every_token_once_unless_it_is_held_out(tmp_path):
    text = bytes(range(33, 127))
    data = load(tmp_path / "a.txt", text, 4)
    held_out = [targets for _, targets in data.held_out_batches(2, 16)]
    trained = [data.batch(1, 0, step)[1] for step in range(1, len(data) + 1)]
    assert len(held_out) == 1
    assert sorted(t for part in held_out + trained for t in part[part >= 0]) == sorted(text[1:] + b"\n")


@pytest.mark.parametrize("name", ["a.txt", "a.json"])
def test_a_large_file_is_never_held_as_text(tmp_path, name):
    line = "the quick brown fox jumps over the lazy dog " * 100
    (tmp_path / name).write_text(json.dumps([{"text": line}] * 4000) if "json" in name else line * 4000)
    tracemalloc.start()
    size = sum(len(document.text) for document in documents.read([tmp_path / name], Report()))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert size >= len(line) * 4000 - 1
    assert peak < size / 10
