"""A chat's answers as its template writes them, each after the text that would prompt it when sampled."""

from __future__ import annotations

import datetime
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from opwright.errors import ArgumentError
from opwright.models.chat import ChatTemplate, Message
from opwright.training.messages import MESSAGE_PARTS, REASONING
from opwright.training.records import Chat
from opwright.training.report import Report

_REMEDY = "pass a template that keeps it with --chat-template FILE"
_FIRST_BLOCK = 8
_MARKER = re.compile(r"OPWRIGHT\d+PART")
_TAG_OR_TEXT = re.compile(r"(<[^<>\s]*>)|\S(?:[^<]|<(?![^<>\s]*>))*+")


@dataclass(frozen=True)
class Turn:
    context: str
    answer: str
    continues: bool = False
    """Whether `context` only adds to the context and answer of the turn before. Otherwise it is whole."""
    stray: str = ""
    """The end of the template's prompt, if it does not write that before this answer."""


def turns(chat: Chat, template: ChatTemplate, today: datetime.date, report: Report) -> Iterator[Turn]:
    """They are worked out as they are taken, so the end of a chat that outgrows a row costs nothing."""
    end = template.turn_end()
    messages = [
        {**m, "content": _without_end(m["content"], end)} if m["role"] == "assistant" else m for m in chat.messages
    ]
    chat = replace(chat, messages=messages, variables={**chat.variables, "strftime_now": today.strftime})
    markers = _Markers(chat)
    both = (_Writer(template, version).turns() for version in (chat, markers.chat))
    for (last, index), turn, marked in zip(itertools.pairwise([-1, *chat.answers]), *both, strict=True):
        context, answer = [marked.context + marked.answer] * 2 if turn.stray else (marked.context, marked.answer)
        if part := markers.missing(range(last + 1, index), context) or markers.missing([index], answer):
            report.refuse(f"the chat template drops {part}; {_REMEDY}")
        if turn.stray:
            report.refuse(
                f"the chat template prompts for message {index + 1} with {turn.stray[-40:]!r} but writes it without, "
                "so it would not be learnt as it is sampled; pass another template with --chat-template FILE"
            )
        yield turn


def _without_end(content: str, end: str) -> str:
    return content.rstrip().removesuffix(end) if end and content.rstrip().endswith(end) else content


class _Writer:
    def __init__(self, template: ChatTemplate, chat: Chat) -> None:
        self._template, self._chat = template, chat

    def turns(self) -> Iterator[Turn]:
        """Rendering the chat up to each answer takes quadratic time. So later answers are tried in blocks of doubling
        size, each after only its neighbour, and a block stands if its turns add up to the text of the whole chat."""
        messages, answers = self._chat.messages, self._chat.answers
        text, start = "", 0
        while block := answers[start : max(2 * start, _FIRST_BLOCK)]:
            added = self._added(answers[start - 1 : 2 * start]) if start else []
            whole = text + "".join(turn.context + turn.answer for turn in added)
            if added and whole == self._answered(messages[: block[-1] + 1]):
                yield from added
                text = whole
            else:
                for index in block:
                    turn, text = self._last_turn(messages[: index + 1], text)
                    yield turn
            start += len(block)

    def _answered(self, messages: Sequence[Message]) -> str:
        return self._template.render(messages, variables=self._chat.variables).removesuffix(self._template.next_prompt)

    def _last_turn(self, messages: Sequence[Message], before: str) -> tuple[Turn, str]:
        """Also the text up to its end."""
        asked = self._template.render(messages[:-1], prompt=True, variables=self._chat.variables)
        text = self._answered(messages)
        context = asked if text.startswith(asked) else os.path.commonprefix([asked, text])  # noqa: RUF071
        continues = bool(before) and context.startswith(before)
        return Turn(context[len(before) * continues :], text[len(context) :], continues, asked[len(context) :]), text

    def _added(self, answers: Sequence[int]) -> list[Turn]:
        """What each answer but the first adds to the one before. Nothing, if any does more than add."""
        messages, added = self._chat.messages, []
        opening = messages[: next(i for i, message in enumerate(messages) if i and message["role"] == "assistant")]
        for last, index in itertools.pairwise(answers):
            try:
                before = self._answered([*opening, messages[last]])
                turn = self._last_turn([*opening, *messages[last : index + 1]], before)[0]
            except ArgumentError:  # the template may want what was skipped
                return []
            if turn.stray or not turn.continues:
                return []
            added.append(turn)
        return added


class _Markers:
    """A copy of a chat with a marker in each of its parts, which shows what a template drops."""

    def __init__(self, chat: Chat) -> None:
        self._parts: dict[int, dict[str, str]] = {}
        self._numbers = itertools.count()
        tools = {name: self._mark(value, 0, "the tools") for name, value in chat.variables.items() if name == "tools"}
        learnt = set(chat.answers)
        messages = [self._message(message, index, index in learnt) for index, message in enumerate(chat.messages)]
        self.chat = replace(chat, messages=messages, variables={**chat.variables, **tools})

    def _message(self, message: Message, index: int, learnt: bool) -> dict[str, Any]:
        """Reasoning that is only context may be dropped, as it is when sampling. So may its copy under another name."""
        marked = dict(message)
        for name in filter(message.__contains__, MESSAGE_PARTS):
            value, part = message[name], f"the {name} of message {index + 1} ({message['role']})"
            if name == "content" and message["role"] == "assistant" and not learnt:
                thought, tag, said = value.rpartition("</think>")
                marked[name] = thought + tag + self._mark(said, index, part)
            elif name not in REASONING:
                marked[name] = self._mark(value, index, part)
            elif learnt:
                first = next(other for other in REASONING if message.get(other) == value)
                marked[name] = self._mark(value, index, part) if first == name else marked[first]
        return marked

    def missing(self, indices: Sequence[int], text: str) -> str | None:
        """A part of these messages that is not in the text."""
        found = set(_MARKER.findall(text))
        parts = (pair for index in indices for pair in self._parts.get(index, {}).items())
        return next((part for marker, part in parts if marker not in found), None)

    def _mark(self, value: Any, index: int, part: str) -> Any:
        """Of a tool or a call, the name and the arguments' names are marked."""
        if isinstance(value, list):
            return [self._mark(item, index, part) for item in value]
        if isinstance(value, dict):
            marked = {key: self._mark(value[key], index, part) for key in ("function", "name") if key in value}
            if isinstance(value.get("arguments"), dict):
                marked["arguments"] = {self._mark(key, index, part): item for key, item in value["arguments"].items()}
            return value | marked if marked else {self._mark(key, index, part): item for key, item in value.items()}
        if not isinstance(value, str) or not value.strip():
            return value

        def with_marker(text: str) -> str:
            marker = f"OPWRIGHT{next(self._numbers)}PART"
            self._parts.setdefault(index, {})[marker] = f"{part}, at {text[:24].strip()!r}"
            return marker + text

        text = _TAG_OR_TEXT.sub(lambda match: match[1] or with_marker(match[0]), value)  # templates cut at tags
        return text if text != value else with_marker(value)
