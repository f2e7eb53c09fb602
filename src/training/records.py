"""A record of the user's data as a document. Every field that holds part of the example is used, or it is refused."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from opwright.errors import InputFileError
from opwright.training import messages, values
from opwright.training.columns import Columns
from opwright.training.report import Report

FORMS = ("text", "prompt", "completion", "messages", "conversations", "instruction", "chosen")
FIELDS = frozenset((*FORMS, "input", "output", "rejected", "system", "tools", "chat_template_kwargs"))
"""Those that are read."""
NEEDS = (
    "text, or prompt and completion, or messages, or conversations, or instruction and output, or chosen and rejected"
)
RENAMING = "for other names, pass --columns, as in --columns prompt=question completion=answer"
_PAIRS = ("prompt", "completion"), ("instruction", "output"), ("chosen", "rejected")
_RECORD_PARTS = {
    *(
        *FORMS,
        *messages.MESSAGE_PARTS,
        "system",
        "system_prompt",
        "system_message",
        "chat_template_kwargs",
        "documents",
    ),
    *("instruction", "input", "output", "context", "question", "query", "answer", "response", "solution", "history"),
    *("conversation", "conversations", "completions", "chosen", "rejected", "prefix", "suffix", "image"),
}


@dataclass(frozen=True)
class Text:
    """A document, or a piece of a long one."""

    where: str
    text: str
    opens: bool = True
    closes: bool = True


@dataclass(frozen=True)
class Completion:
    where: str
    prompt: str
    completion: str


@dataclass(frozen=True)
class Chat:
    where: str
    messages: list[dict[str, Any]]
    answers: list[int]
    """The messages to learn. The rest are context."""
    variables: Mapping[str, Any]
    """For the chat template: `tools`, and the record's `chat_template_kwargs`."""
    plain: Completion | None = None
    """What an instruction is for a model with no chat template."""


@dataclass(frozen=True)
class Preference:
    where: str
    chosen: Completion | Chat
    rejected: Completion | Chat


Document = Text | Completion | Chat | Preference


def is_whole(fields: Collection[str]) -> bool:
    """Whether a record could be made of these."""
    alone = "text", "messages", "conversations"
    return any(name in fields for name in alone) or any(all(name in fields for name in pair) for pair in _PAIRS)


def documents(records: Iterable[tuple[str, Any]], report: Report, columns: Columns | None = None) -> Iterator[Document]:
    """From each record and the place where it stands."""
    for where, record in records:
        document = None
        with report.record(where):
            document = _document(where, _renamed(record, columns, report) if columns else record, report)
        if document:
            yield document


def _renamed(record: Any, columns: Columns, report: Report) -> Any:
    if not isinstance(record, dict) or isinstance(record, values.Ambiguous):
        return record
    pairs = []
    for name, value in record.items():
        columns.note(name)
        if field := columns.field(name):
            pairs.append((field, value))
        else:
            report.leave_field(name)
    return values.json_object(pairs)


def _document(where: str, record: Any, report: Report) -> Document:
    if not isinstance(record, dict):
        raise InputFileError("a record must be a JSON object, or in Python a dict")
    fields = values.present(record, report)
    if not is_whole(fields):
        keys = ", ".join(f"{key!s:.40}" + " (empty)" * (record[key] is None) for key in list(record)[:8]) or "none"
        halves = [f"{b} beside its {a}" for pair in _PAIRS for a, b in (pair, pair[::-1]) if a in fields]
        raise InputFileError(f"a record needs {halves[0] if halves else NEEDS}; {RENAMING} (its keys: {keys})")
    document: Document
    older = fields.keys() & {"text", "prompt", "completion", "messages"}  # a run of format 1 knew only these
    read = older if report.lenient and is_whole(older) else set(fields)
    if {"chosen", "rejected"} <= read:
        document = _preference(where, fields, report)
    elif not is_whole(read - {"text"}):
        document = Text(where, values.string("text", fields.pop("text")))
    else:
        document = _answered(where, fields, report)
    used = _parts(document)
    label = fields.get("label")  # beside a text, a number is its class
    if label is False or (not isinstance(document, Text) and str(label).lower() in ("0", "0.0", "false")):
        raise InputFileError(f"its label is {json.dumps(label)}, so it is an example of what not to say; remove it")
    if fields.pop("weight", 1) != 1:
        report.refuse("a record's weight must be 1, since all count alike; remove the record or the field")
    for name, value in fields.items():
        if name.strip().lower() not in _RECORD_PARTS:
            report.leave_field(name)
        elif value not in ("", [], {}) and not (isinstance(value, str) and value.strip() in map(str.strip, used)):
            form = {Text: "text", Completion: "a prompt and completion", Chat: "messages", Preference: "a preference"}
            remedy = "write the record as messages, with a system turn" if name == "system" else "move it there"
            report.refuse(
                f"{json.dumps(name)} would be dropped beside {form[type(document)]}; {remedy}, "
                f"or leave it with --columns {name}="
            )
    return document


def _parts(document: Document) -> list[str]:
    """The texts that another field may repeat."""
    if isinstance(document, Preference):
        return _parts(document.chosen) + _parts(document.rejected)
    if isinstance(document, Completion):
        return [document.prompt, document.completion, document.prompt + document.completion]
    return [document.text] if isinstance(document, Text) else [message["content"] for message in document.messages]


def _answered(where: str, fields: dict[str, Any], report: Report) -> Completion | Chat:
    """It takes the fields that it uses out of `fields`."""
    if "messages" in fields:
        return _chat(where, ["messages"], fields, report)
    if "prompt" in fields and "completion" in fields:
        if isinstance(fields["prompt"], list):
            return _chat(where, ["prompt", "completion"], fields, report)
        return Completion(where, *(values.string(key, fields.pop(key)) for key in ("prompt", "completion")))
    if "conversations" in fields:
        return _chat(where, ["conversations"], fields, report)
    return _instruction(where, fields, report)


def _instruction(where: str, fields: dict[str, Any], report: Report) -> Chat:
    """Alpaca's form. Its `text`, if it has one, is the three parts in a template, which the model's own replaces."""
    *asked, answer = parts = [values.string(key, fields.pop(key, "")) for key in ("instruction", "input", "output")]
    if isinstance(fields.get("text"), str) and all(part.strip() in fields["text"] for part in parts):
        del fields["text"]
        report.leave_field("text")
    fields["messages"] = [{"role": "user", "content": _joined(*asked)}, {"role": "assistant", "content": answer}]
    chat = _chat(where, ["messages"], fields, report)
    prompt = "".join(f"{message['content']}\n\n" for message in chat.messages[:-1])
    return replace(chat, plain=None if chat.variables else Completion(where, prompt, answer))


def _joined(instruction: str, input: str) -> str:
    return "\n\n".join(part for part in (instruction, input) if part.strip())


def _preference(where: str, fields: dict[str, Any], report: Report) -> Preference:
    """Each answer makes a record with the other fields, of any form. Without a prompt, it is what the two share."""
    answers = [fields.pop(key) for key in ("chosen", "rejected")]
    if fields.get("messages") == answers[0]:
        del fields["messages"]
    key = next((key for key in ("messages", "conversations", "instruction", "prompt") if key in fields), "prompt")
    prompt = fields.pop(key, "")
    if all(isinstance(part, str) for part in (prompt, *answers)) and key in ("instruction", "prompt"):
        records = [{key: prompt, "output" if key == "instruction" else "completion": answer} for answer in answers]
    else:
        if key == "instruction":
            prompt = _joined(values.string(key, prompt), values.string("input", fields.pop("input", "")))
        asked, *ends = messages.of_preference(key, prompt, *answers)
        records = [{"prompt": asked, "completion": end} for end in ends]
    records = [{**fields, **record} for record in records]
    preference = Preference(where, *(_answered(where, record, report) for record in records))
    for name in fields.keys() - records[0].keys() - {"completion", "output"}:
        del fields[name]
    return preference


def _chat(where: str, keys: list[str], fields: dict[str, Any], report: Report) -> Chat:
    """Answers are learnt in the messages of the last of `keys`."""
    *prompt, rest = lists = [fields.pop(key) for key in keys]
    if not all(isinstance(part, list) and all(isinstance(message, dict) for message in part) for part in lists):
        raise InputFileError(f"{' and '.join(keys)} must be a list of objects, each with a role and content")
    given = [messages.from_sharegpt(values.present(message, report)) for part in (*prompt, rest) for message in part]
    turns = [messages.checked(f"message {number}", message) for number, message in enumerate(given, 1)]
    if all(message["role"] != "assistant" for message in turns[len(turns) - len(rest) :]):
        raise InputFileError("no message has the role assistant, so there is nothing to learn")
    if fields.get("system") and turns[0]["role"] != "system":
        turns.insert(0, {"role": "system", "content": values.string("system", fields.pop("system"))})
    answers = [
        index
        for index in range(max(len(turns) - len(rest), 1), len(turns))  # nothing prompts a first message
        if turns[index]["role"] == "assistant" and messages.is_learnt(turns[index])
    ]
    if not answers:
        raise InputFileError(
            "each of the assistant's turns has weight 0 or opens the chat, so there is nothing to learn"
        )
    variables = values.decoded("chat_template_kwargs", fields.pop("chat_template_kwargs", None), dict)
    if tools := values.objects("tools", fields.pop("tools", None)):
        variables = {**variables, "tools": tools}
    return Chat(where, turns, answers, variables)
