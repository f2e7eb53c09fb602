"""Helpers for the tests of what is trained on."""

import datetime
import itertools
import json
from pathlib import Path

from opwright.models.tokenizer import Tokenizer
from opwright.training import documents, records
from opwright.training.examples import Examples
from opwright.training.report import Report
from opwright.training.rows import Encoding, Rows

TODAY = datetime.date(2025, 3, 4)
PLAIN = (
    "{% for m in messages %}<{{ m.role }}>{{ m.content }}<end>{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)


def user(content, **more):
    return {"role": "user", "content": content, **more}


def assistant(content, **more):
    return {"role": "assistant", "content": content, **more}


def write_records(path, *given):
    Path(path).write_text("".join(json.dumps(record) + "\n" for record in given))


def bytes_with(template):
    tokenizer = Tokenizer()
    tokenizer.use_chat_template(template, "template")
    return tokenizer


def examples(path, tokenizer, length, report=None):
    report = report or Report()
    return Examples(documents.read([Path(path)], report), None, Encoding(tokenizer, length, 10**6, TODAY), report)


def rows_of(record, tokenizer, length=10**6, report=None):
    """A record's rows, where a token that is only context is its complement. The record stands at `data:7`."""
    report = report or Report()
    found = records.documents([("data:7", json.loads(json.dumps(record)))], report)
    rows = Rows(found, Encoding(tokenizer, length, 10**6, TODAY), report)
    return [list(rows[number]) for number in range(len(rows))]


def shown(row):
    """A row of bytes as text, with what is learnt between « and »."""
    runs = itertools.groupby(row, lambda token: token >= 0)
    return "".join(f"«{bytes(run).decode()}»" if learnt else bytes(~x for x in run).decode() for learnt, run in runs)
