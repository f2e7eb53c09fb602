"""A record of the user's data as a document. Every field that holds part of the example is used, or it is refused."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from opwright.errors import InputFileError
from opwright.training.report import Report

FORMS = ("text", "prompt", "completion", "messages")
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


Document = Text | Completion | Chat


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


def documents(records: Iterable[tuple[str, Any]], report: Report) -> Iterator[Document]:
    """From each record and the place where it stands."""
    for where, record in records:
        document = None
        with report.record(where):
            document = _document(where, record, report)
        if document:
            yield document


def _document(where: str, record: Any, report: Report) -> Document:
    if not isinstance(record, dict):
        raise InputFileError("a record must be a JSON object")
    fields = _fields(record, report)
    document: Document
    if "messages" in fields or (isinstance(fields.get("prompt"), list) and "completion" in fields):
        document = _chat(where, fields, report)
        used = [message["content"] for message in document.messages]
    elif "prompt" in fields and "completion" in fields:
        document = Completion(where, *(_string(key, fields.pop(key)) for key in ("prompt", "completion")))
        used = [document.prompt, document.completion, document.prompt + document.completion]
    elif "text" in fields:
        document = Text(where, _string("text", fields.pop("text")))
        used = [document.text]
    else:
        keys = ", ".join(key + " (null)" * (record[key] is None) for key in list(record)[:8]) or "none"
        raise InputFileError(f"a record needs text, or prompt and completion, or messages (its keys: {keys})")
    label = fields.get("label")  # beside a text, a number is its class
    if label is False or (not isinstance(document, Text) and str(label).lower() in ("0", "0.0", "false")):
        raise InputFileError(f"its label is {json.dumps(label)}, so it is an example of what not to say; remove it")
    if fields.pop("weight", 1) != 1:
        report.refuse("a record's weight must be 1, since all count alike; remove the record or the field")
    for name, value in fields.items():
        if name.strip().lower() not in _RECORD_PARTS:
            report.leave_field(name)
        elif value not in ("", [], {}) and not (isinstance(value, str) and value.strip() in map(str.strip, used)):
            form = {Text: "text", Completion: "a prompt and completion", Chat: "messages"}[type(document)]
            remedy = "write the record as messages, with a system turn" if name == "system" else "move it there"
            report.refuse(f"{json.dumps(name)} would be dropped beside {form}; {remedy}, or remove the field")
    return document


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


def _chat(where: str, fields: dict[str, Any], report: Report) -> Chat:
    """It takes the fields that it uses out of `fields`."""
    keys = ["messages"] if "messages" in fields else ["prompt", "completion"]
    *prompt, rest = lists = [fields.pop(key) for key in keys]
    if not all(isinstance(part, list) and all(isinstance(message, dict) for message in part) for part in lists):
        raise InputFileError(f"{' and '.join(keys)} must be a list of objects, each with a role and content")
    given = [_fields(message, report) for part in (*prompt, rest) for message in part]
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
