"""A model's chat template, rendered in Jinja's sandbox."""

from __future__ import annotations

import datetime
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from opwright.errors import ArgumentError, InputFileError

Message = Mapping[str, Any]
Span = tuple[int, int]
_MARK = "OPWRIGHT0ANSWER"
_GENERATION_TAG = re.compile(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})")


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(value: Any, ensure_ascii: bool = False, **settings: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **settings)  # Jinja's own filter escapes for HTML


def _shared(a: str, b: str) -> int:
    return next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


class ChatTemplate:
    def __init__(self, text: str, special_tokens: Mapping[str, str], origin: str) -> None:
        jinja = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        jinja.filters["tojson"] = _to_json
        jinja.globals |= {
            "raise_exception": _refuse,
            "strftime_now": datetime.datetime.now().strftime,
            **special_tokens,
        }
        try:
            plain = _GENERATION_TAG.sub(lambda tag: tag[1] + ("endif" if tag[2] else "if true") + tag[3], text)
            self._template = jinja.from_string(plain)
        except jinja2.TemplateSyntaxError as error:
            raise InputFileError(f"{origin}: line {error.lineno} of the chat template: {error.message}") from None

    def render(self, messages: Sequence[Message], *, prompt: bool = False, tools: Any = None) -> str:
        """With `prompt`, it ends where the assistant's next answer begins."""
        try:
            return self._template.render(messages=messages, add_generation_prompt=prompt, tools=tools, documents=None)
        except Exception as error:  # the template is someone else's program
            raise ArgumentError(f"the chat template fails on these messages: {error}") from None

    def turn_end(self) -> str:
        """What follows the text of an assistant's last turn, such as `<|im_end|>`, without the space around it.

        It is empty if the template writes nothing there. Where it is several tokens, the first ends the turn.
        """
        exchange = [{"role": "user", "content": "?"}, {"role": "assistant", "content": _MARK}]
        return self.render(exchange).partition(_MARK)[2].strip()

    def answers(self, messages: Sequence[Message], first: int = 0, tools: Any = None) -> tuple[str, list[Span]]:
        """The text, and where in it the assistant's turns are, with their endings, from message `first` on."""
        text, spans = self.render(messages, tools=tools), []
        for index in range(first, len(messages)):
            if messages[index]["role"] == "assistant":
                asked = self.render(messages[:index], prompt=True, tools=tools) if index else None
                answered = self.render(messages[: index + 1], tools=tools)
                if asked is not None and text.startswith(answered) and answered.startswith(asked):
                    spans.append((len(asked), len(answered)))
                else:
                    spans.append(self._find(text, messages, index, tools))
        return text, spans

    def _find(self, text: str, messages: Sequence[Message], index: int, tools: Any) -> Span:
        """For a template that writes a turn differently once others follow: see what changes with the answer."""
        marked = [*messages[:index], {**messages[index], "content": _MARK}]
        before, found, after = self.render([*marked, *messages[index + 1 :]], tools=tools).partition(_MARK)
        if not found:
            raise ArgumentError("the chat template leaves out the assistant's answer")
        ending = self.render(marked, tools=tools).partition(_MARK)[2]
        start = _shared(text, before)
        end = len(text) - _shared(text[start:][::-1], after[::-1])
        return start, end + _shared(text[end:], ending)
