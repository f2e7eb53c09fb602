"""A record of the user's data as a document. Every field that holds part of the example is used, or it is refused."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from opwright.errors import InputFileError
from opwright.training import forms
from opwright.training.report import Report

FORMS = ("text", "prompt", "completion", "messages", "conversations", "instruction", "chosen")
FIELDS = frozenset((*FORMS, "input", "output", "rejected", "system", "tools", "chat_template_kwargs"))
"""Those that are read."""
NEEDS = (
    "text, or prompt and completion, or messages, or conversations, or instruction and output, or chosen and rejected"
)
RENAMING = "for other names, pass --columns, as in --columns prompt=question completion=answer"
_PAIRS = ("prompt", "completion"), ("instruction", "output"), ("chosen", "rejected")
REASONING = ("reasoning_content", "reasoning", "thinking")
SURROGATE = re.compile("[\ud800-\udfff]")
MESSAGE_PARTS = (
    *("content", *REASONING, "refusal", "audio", "images"),
    *("tool_calls", "function_call", "function_calls", "tool_responses", "tools", "functions"),
)
"""The fields of a message that hold part of the example. Others, such as `name`, only describe it."""
_RECORD_PARTS = {
    *(*FORMS, *MESSAGE_PARTS, "system", "system_prompt", "system_message", "chat_template_kwargs", "documents"),
    *("instruction", "input", "output", "context", "question", "query", "answer", "response", "solution", "history"),
    *("conversation", "conversations", "completions", "chosen", "rejected", "prefix", "suffix", "image"),
}
_ROLES = ("system", "developer", "user", "assistant", "tool", "function", "ipython")
_DEEPEST = 64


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


class _Ambiguous(dict[str, Any]):
    """A JSON object that gives a key two values."""

    key: str


def json_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A decoder's `object_pairs_hook`, since it would otherwise drop the first of two values without a word."""
    value = dict(pairs)
    if len(value) < len(pairs) and (keys := [key for key, item in pairs if value[key] != item]):
        value = _Ambiguous(value)
        value.key = keys[0]
    return value


def is_whole(fields: Collection[str]) -> bool:
    """Whether a record could be made of these."""
    alone = "text", "messages", "conversations"
    return any(name in fields for name in alone) or any(all(name in fields for name in pair) for pair in _PAIRS)


def documents(
    records: Iterable[tuple[str, Any]], report: Report, columns: forms.Columns | None = None
) -> Iterator[Document]:
    """From each record and the place where it stands."""
    for where, record in records:
        document = None
        with report.record(where):
            document = _document(where, _renamed(record, columns, report) if columns else record, report)
        if document:
            yield document


def _renamed(record: Any, columns: forms.Columns, report: Report) -> Any:
    if not isinstance(record, dict) or isinstance(record, _Ambiguous):
        return record
    pairs = []
    for name, value in record.items():
        columns.note(name)
        if field := columns.field(name):
            pairs.append((field, value))
        else:
            report.leave_field(name)
    return json_object(pairs)


def _document(where: str, record: Any, report: Report) -> Document:
    if not isinstance(record, dict):
        raise InputFileError("a record must be a JSON object, or in Python a dict")
    fields = _fields(record, report)
    if not is_whole(fields):
        keys = ", ".join(f"{key!s:.40}" + " (empty)" * (record[key] is None) for key in list(record)[:8]) or "none"
        halves = [f"{b} beside its {a}" for pair in _PAIRS for a, b in (pair, pair[::-1]) if a in fields]
        raise InputFileError(f"a record needs {halves[0] if halves else NEEDS}; {RENAMING} (its keys: {keys})")
    document: Document
    older = report.lenient and is_whole(fields.keys() & {"text", "prompt", "completion", "messages"})
    if "chosen" in fields and "rejected" in fields and not older:
        document = _preference(where, fields, report)
    elif "text" in fields and not is_whole(
        fields.keys() & {"prompt", "completion", "messages"} if older else fields.keys() - {"text"}
    ):
        document = Text(where, _string("text", fields.pop("text")))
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
        return Completion(where, *(_string(key, fields.pop(key)) for key in ("prompt", "completion")))
    if "conversations" in fields:
        return _chat(where, ["conversations"], fields, report)
    return _instruction(where, fields, report)


def _instruction(where: str, fields: dict[str, Any], report: Report) -> Chat:
    """Alpaca's form. Its `text`, if it has one, is the three parts in a template, which the model's own replaces."""
    *asked, answer = parts = [_string(key, fields.pop(key, "")) for key in ("instruction", "input", "output")]
    if isinstance(fields.get("text"), str) and all(part.strip() in fields["text"] for part in parts):
        del fields["text"]
        report.leave_field("text")
    fields["messages"] = [{"role": "user", "content": forms.alpaca(*asked)}, {"role": "assistant", "content": answer}]
    chat = _chat(where, ["messages"], fields, report)
    prompt = "".join(f"{message['content']}\n\n" for message in chat.messages[:-1])
    return replace(chat, plain=None if chat.variables else Completion(where, prompt, answer))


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
            prompt = forms.alpaca(_string(key, prompt), _string("input", fields.pop("input", "")))
        chosen, rejected = (
            _turns(name, x, "assistant") for name, x in zip(("chosen", "rejected"), answers, strict=True)
        )
        shared = next(
            (n for n, (a, b) in enumerate(zip(chosen[:-1], rejected[:-1], strict=False)) if a != b),
            min(len(chosen), len(rejected)) - 1,
        )
        asked = _turns(key, prompt, "user") if prompt else []
        if shared and (
            chosen[: len(asked)] == asked
            or (isinstance(prompt, str) and any(prompt == turn.get("content") for turn in chosen[:shared]))
        ):
            asked = []  # the answers are whole chats, which the prompt only repeats
        records = [{"prompt": asked + chosen[:shared], "completion": turns[shared:]} for turns in (chosen, rejected)]
    records = [{**fields, **record} for record in records]
    preference = Preference(where, *(_answered(where, record, report) for record in records))
    for name in fields.keys() - records[0].keys() - {"completion", "output"}:
        del fields[name]
    return preference


def _turns(name: str, value: Any, role: str) -> list[dict[str, Any]]:
    """A text, a message or several, as messages."""
    turns = (
        [{"role": role, "content": value}] if isinstance(value, str) else [value] if isinstance(value, dict) else value
    )
    if not (turns and isinstance(turns, list) and all(isinstance(turn, dict) for turn in turns)):
        raise InputFileError(f"{name} must be a string, a message or a list of messages (got {json.dumps(value)[:40]})")
    return turns


def _fields(value: dict[str, Any], report: Report) -> dict[str, Any]:
    """A null is the same as no field."""
    if isinstance(value, _Ambiguous):
        report.refuse(f"{json.dumps(value.key)} is given twice; keep one")
    return {key: item for key, item in value.items() if item is not None}


def _string(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise InputFileError(f"{name} must be a string (got {json.dumps(value)[:40]})")
    if SURROGATE.search(value):
        raise InputFileError(f"{name} holds half of a surrogate pair, which is not a character")
    return value


def _check_strings(name: str, value: Any, depth: int = 0) -> None:
    if depth > _DEEPEST:
        raise InputFileError(f"{name} is nested more than {_DEEPEST} deep")
    if isinstance(value, str):
        _string(name, value)
    elif isinstance(value, list | dict):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            _check_strings(name, item, depth + 1)


def _decoded(name: str, value: Any, kind: type[list[Any] | dict[str, Any]]) -> Any:
    """A list or an object, which may have been saved as a string of JSON."""
    try:
        found = json.loads(value) if isinstance(value, str) and value.strip() else value or kind()
    except (ValueError, RecursionError):
        found = None
    if not isinstance(found, kind):
        wanted = "a list" if kind is list else "an object"
        raise InputFileError(f"{name} must be {wanted}, or a string of JSON for one (got {json.dumps(value)[:40]})")
    _check_strings(name, found)
    return found


def _objects(name: str, value: Any) -> list[dict[str, Any]]:
    return [_decoded(f"each of {name}", item, dict) for item in _decoded(name, value, list)]


def _chat(where: str, keys: list[str], fields: dict[str, Any], report: Report) -> Chat:
    """Answers are learnt in the messages of the last of `keys`."""
    *prompt, rest = lists = [fields.pop(key) for key in keys]
    if not all(isinstance(part, list) and all(isinstance(message, dict) for message in part) for part in lists):
        raise InputFileError(f"{' and '.join(keys)} must be a list of objects, each with a role and content")
    given = [forms.sharegpt(_fields(message, report)) for part in (*prompt, rest) for message in part]
    messages = [_message(f"message {number}", message) for number, message in enumerate(given, 1)]
    if all(message["role"] != "assistant" for message in messages[len(messages) - len(rest) :]):
        raise InputFileError("no message has the role assistant, so there is nothing to learn")
    if fields.get("system") and messages[0]["role"] != "system":
        messages.insert(0, {"role": "system", "content": _string("system", fields.pop("system"))})
    answers = [
        index
        for index in range(max(len(messages) - len(rest), 1), len(messages))  # nothing prompts a first message
        if messages[index]["role"] == "assistant" and is_learnt(messages[index])
    ]
    if not answers:
        raise InputFileError(
            "each of the assistant's turns has weight 0 or opens the chat, so there is nothing to learn"
        )
    variables = _decoded("chat_template_kwargs", fields.pop("chat_template_kwargs", None), dict)
    if tools := _objects("tools", fields.pop("tools", None)):
        variables = {**variables, "tools": tools}
    return Chat(where, messages, answers, variables)


def is_learnt(message: Mapping[str, Any]) -> bool:
    weights = [message.get(name, 1) for name in ("weight", "train")]
    if odd := [weight for weight in weights if weight not in (0, 1)]:
        raise InputFileError(f"a turn's weight must be 0, for context, or 1 (got {json.dumps(odd[0])[:40]})")
    return all(weights)


def _message(name: str, message: dict[str, Any]) -> dict[str, Any]:
    _check_strings(name, message)
    role = _string(f"the role of {name}", message.get("role")).strip().lower()
    if role not in _ROLES:  # a template would write a misspelt one as it is, and its answers would not be learnt
        raise InputFileError(f"the role of {name} is {role!r}, not one of {', '.join(_ROLES)}")
    if calls := _objects(f"the tool_calls of {name}", message.pop("tool_calls", None)):
        message["tool_calls"] = [_call(f"the arguments in {name}", call) for call in calls]
    content = message.get("content", "" if calls else None)
    if isinstance(content, list) and all(isinstance(part, dict) and "text" in part for part in content):
        if kinds := [part["type"] for part in content if not str(part.get("type") or "text").endswith("text")]:
            raise InputFileError(f"{name} has a part of type {json.dumps(kinds[0])[:40]}, and only text is supported")
        content = "".join(_string(f"the text of {name}", part["text"]) for part in content)
    return {**message, "role": role, "content": _string(f"the content of {name}", content)}


def _call(name: str, call: dict[str, Any]) -> dict[str, Any]:
    call = {key: value for key, value in call.items() if value is not None}
    if isinstance(call.get("function"), dict):
        return {**call, "function": _call(name, call["function"])}
    return {**call, "arguments": _decoded(name, call.get("arguments"), dict)}
