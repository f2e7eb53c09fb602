"""Every form of data gives the tokens of the same examples in JSON Lines, or is refused with the cause."""

import csv
import datetime
import gzip
import io
import json
import signal
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest
from training_data import PLAIN, TODAY, assistant, bytes_with, rows_of, shown, user, write_records

from opwright.errors import ArgumentError, InputFileError
from opwright.models.tokenizer import Tokenizer
from opwright.training import documents, sources
from opwright.training.examples import Examples
from opwright.training.report import Report
from opwright.training.rows import Encoding

PAIRS = [("a, b; c", ' "naïve"\nline'), ("1.234", "007"), ("long", "x" * 140_000)]
RECORDS = [{"prompt": prompt, "completion": completion} for prompt, completion in PAIRS]
TEMPLATE = PLAIN.replace("<end>", "{{ m.tool_calls | tojson if m.tool_calls }}<end>")
SYSTEM = {"role": "system", "content": "S"}


@pytest.fixture(autouse=True)
def _work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def tokens(data, *columns):
    found = documents.read(sources.find(data, Path("out")).train, report := Report(), columns)
    return Examples(found, None, Encoding(bytes_with(TEMPLATE), 200, 256, TODAY), report).fingerprint


def as_json_lines(records):
    write_records("plain.jsonl", *records)
    return tokens("plain.jsonl")


def table(rows, separator=","):
    csv.writer(text := io.StringIO(), delimiter=separator).writerows(rows)
    return text.getvalue()


def saved(name, text, encoding="utf-8"):
    Path(name).write_bytes((gzip.compress if name.endswith(".gz") else bytes)(text.encode(encoding)))
    return name


@pytest.mark.parametrize(
    ("name", "separator", "encoding"),
    [
        *(("a.csv", ",", "utf-8"), ("a.CSV", ";", "utf-8-sig"), ("a.csv", "\t", "utf-16"), ("a.tsv", "\t", "utf-8")),
        *(("a.txt", "\t", "utf-16"), ("pipe", ",", "utf-8"), ("a.csv.gz", "|", "utf-8")),
    ],
)
def test_a_table_as_a_spreadsheet_saves_it(name, separator, encoding):
    header = ["", " Prompt", "COMPLETION", ""]
    rows = [["Text", "", "", ""], [], header, [0, *PAIRS[0], ""], ["", "", "", ""], header, [1, *PAIRS[1]], []]
    assert tokens(saved(name, table([*rows, [2, *PAIRS[2]]], separator), encoding)) == as_json_lines(RECORDS)


def test_a_table_of_one_column_keeps_its_commas_and_prose_is_no_table():
    expected = as_json_lines([{"text": "a, b"}, {"text": "c; d"}])
    assert tokens(saved("a.csv", 'text\n"a, b"\nc; d\n')) == tokens(saved("b.csv", 'text\na, b\n"c; d"')) == expected
    for prose in ("Text\nand more", "prompt, completion\nare two words, here"):
        assert tokens(saved("a.txt", prose)) == as_json_lines([{"text": prose}])


def test_gzip_parquet_and_python_give_the_same_records():
    def called(arguments):
        return {"messages": [user("Q"), assistant("", tool_calls=[{"arguments": arguments, "name": "f"}])]}

    records = [called({"x": 1}), called({"y": "2"})]
    expected = as_json_lines(records)
    assert tokens(saved("a.jsonl.gz", Path("plain.jsonl").read_text())) == expected
    dated = [{**record, "day": datetime.date.today(), "text": float("nan")} for record in records]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(dated), "a.parquet")
    assert tokens("a.parquet") == tokens(iter(dated)) == tokens([Path("plain.jsonl")]) == expected
    assert tokens(saved("a.csv", table([["messages"], *([json.dumps(x["messages"])] for x in records)]))) == expected


def test_columns_give_other_names_and_leave_fields():
    columns, expected = ("prompt=Question", "completion=answer", "context="), as_json_lines(RECORDS)
    saved("a.csv", table([["question", "Answer", "context"], *([*x, "c"] for x in PAIRS)]))
    write_records("a.jsonl", *({"question": q, "answer": a, "prompt": "other"} for q, a in PAIRS))
    assert tokens("a.csv", *columns) == tokens("a.jsonl", *columns) == expected
    with pytest.raises(InputFileError, match="--columns names 'sytem', which no record has"):
        tokens("a.jsonl", *columns, "system=sytem")
    with pytest.raises(ArgumentError, match="'question' is not one of the fields"):
        tokens("a.jsonl", "question=prompt")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "question,answer\nQ,A", "no header .*'question,answer'.*--columns prompt=question"),
        ("a.csv", "question,kind\nQ,text\nR,image", "no header"),
        ("a.csv", 'title\nprompt,completion\n"Q\nQ",A\nQ,A,B', ":5: the row has 3 cells, and the header 2"),
        ("a.csv", "prompt,completion\nQ,", r":2: a record needs completion beside its prompt.*completion \(empty\)"),
        ("a.csv", 'prompt,completion\nQ,"A\nQ,B', ":2: not valid CSV"),
        ("a.csv", "prompt,completion,Prompt\nQ,A,R", ':2: "prompt" is given twice'),
        ("a.csv", "prompt,completion,context\nQ,A,C", ':2: "context" would be dropped.*--columns context='),
        ("a.csv", "prompt,completion\n[{'role': 'user'}],A", ":2: prompt looks like messages, but is not JSON"),
        ("a.parquet", "text", "not a Parquet file"),
        ("a.xlsx", "text", "not supported"),
        ("a.jsonl", '{"text": "a"}\n{"chosen": "b", "rejected": "c"}', ":2: it is the first preference"),
        ("a.jsonl", '{"instruction": "Q", "output": "A", "history": [["q", "a"]]}', '"history" would be dropped'),
        ("a.jsonl", '{"instruction": "Q", "output": "A", "text": "other"}', '"text" would be dropped'),
        ("a.jsonl", '{"prompt": "Q", "completion": "A", "chosen": "B", "rejected": "C"}', '"completion" would be'),
        ("a.jsonl", '{"system": "S", "prompt": "Q", "chosen": "B", "rejected": "C"}', '"system" would be dropped'),
        ("a.jsonl", '{"conversations": [{"from": "Ann", "value": "Q"}]}', "the role of message 1 is 'ann'"),
    ],
)
def test_what_is_ambiguous_is_refused(name, text, message):
    with pytest.raises(InputFileError, match=f"^{name}.*{message}"):
        tokens(saved(name, text))


def test_a_gzip_file_that_breaks_off_is_refused():
    Path("a.txt.gz").write_bytes(gzip.compress(b"some words " * 99)[:-9])
    with pytest.raises(InputFileError, match="a damaged gzip file"):
        tokens("a.txt.gz")


def turn(speaker, value, **more):
    return {"from": speaker, "value": value, **more}


CALL = {"name": "f", "arguments": {"x": 1}}


@pytest.mark.parametrize(
    ("record", "messages"),
    [
        ({"instruction": "Q", "input": "", "output": "A"}, [user("Q"), assistant("A")]),
        (
            {"system": "S", "instruction": "Q", "input": "I", "output": "A", "text": "# Q # I # A"},
            [SYSTEM, user("Q\n\nI"), assistant("A")],
        ),
        (
            {
                "conversations": [
                    turn("system", "S"),
                    turn("human", "Q"),
                    turn("gpt", "A", loss=False),
                    turn("GPT", "B"),
                ]
            },
            [SYSTEM, user("Q"), assistant("A", weight=0), assistant("B")],
        ),
        (
            {"conversations": [turn("human", "Q"), turn("function_call", json.dumps(CALL))]},
            [user("Q"), assistant("", tool_calls=[{"type": "function", "function": CALL}])],
        ),
    ],
)
def test_alpaca_and_sharegpt_are_chats(record, messages):
    assert rows_of(record, bytes_with(TEMPLATE)) == rows_of({"messages": messages}, bytes_with(TEMPLATE))


def test_alpaca_is_a_prompt_where_there_is_no_template():
    [row] = rows_of({"instruction": "Q", "input": "I", "output": "A"}, Tokenizer())
    assert shown(row) == "Q\n\nI\n\n«A\n»"


def test_a_run_of_format_1_still_reads_the_text_of_an_alpaca_record():
    [row] = rows_of({"instruction": "Q", "output": "A", "text": "Q: A"}, Tokenizer(), report=Report(lenient=True))
    assert shown(row) == "«Q: A\n»"


WHOLE = {"chosen": [user("Q"), assistant("A")], "rejected": [user("Q"), assistant("B")]}


@pytest.mark.parametrize(
    "record",
    [
        {"prompt": [user("Q")], "chosen": [assistant("A")], "rejected": [assistant("B")]},
        {"prompt": [user("Q")], "chosen": "A", "rejected": "B"},
        {"prompt": "Q", "chosen": [assistant("A")], "rejected": [assistant("B")]},
        {"instruction": "Q", "input": "", "chosen": "A", "rejected": "B"},
        {"conversations": [turn("human", "Q")], "chosen": turn("gpt", "A"), "rejected": turn("gpt", "B")},
        WHOLE,
        {**WHOLE, "prompt": "Q", "messages": WHOLE["chosen"], "score_chosen": 9},
    ],
)
def test_a_preference_is_two_rows_with_one_prompt(record):
    expected = [f"<user>Q<end><assistant>«{answer}<end>»" for answer in "AB"]
    assert [shown(row) for row in rows_of(record, bytes_with(PLAIN))] == expected


def test_a_preference_that_is_cut_before_its_answers_differ_is_left_out():
    record = {"prompt": "Q", "chosen": "same A", "rejected": "same B"}
    assert [shown(row) for row in rows_of(record, Tokenizer(), 6)] == ["Q«same A»", "Q«same B»"]
    assert rows_of(record, Tokenizer(), 5, report := Report()) == []
    assert "1 record left out" in report.warnings[0]


@pytest.mark.parametrize("target", ["jinja2.Template.render", "json.detect_encoding"])
def test_a_watchdogs_exception_is_not_taken_for_a_fault_of_the_data(monkeypatch, target):
    def watchdog(*_):
        raise TimeoutError

    write_records("a.jsonl", {"messages": [user("Q"), assistant("A")]})
    monkeypatch.setattr(target, lambda *_, **__: signal.raise_signal(signal.SIGTERM))
    before = signal.signal(signal.SIGTERM, watchdog)
    try:
        with pytest.raises(TimeoutError):
            tokens("a.jsonl")
    finally:
        signal.signal(signal.SIGTERM, before)
