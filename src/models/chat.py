"""A model's chat template, rendered in Jinja's sandbox."""

from __future__ import annotations

import datetime
import functools
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from opwright._signals import passing_on_signals
from opwright.errors import ArgumentError, InputFileError

Message = Mapping[str, Any]
_MARK = "OPWRIGHT0ANSWER"
_QUESTION = {"role": "user", "content": "?"}
_FIRST_TAG = re.compile(r"\s*<[^<>]*>\s*")
_GENERATION_TAG = re.compile(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})")


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(value: Any, ensure_ascii: bool = False, **settings: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **settings)  # Jinja's own filter escapes for HTML


class ChatTemplate:
    @passing_on_signals()
    def __init__(self, text: str, special_tokens: Mapping[str, str], origin: str) -> None:
        self.text = text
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

    def render(
        self, messages: Sequence[Message], *, prompt: bool = False, variables: Mapping[str, Any] | None = None
    ) -> str:
        """With `prompt`, it ends where the assistant's next answer begins. `variables` has `tools` and the like."""
        given = {"tools": None, "documents": None, **(variables or {})}
        try:
            return self._template.render(given, messages=messages, add_generation_prompt=prompt)
        except Exception as error:  # the template is someone else's program
            raise ArgumentError(f"the chat template fails on these messages: {error}") from None

    def turn_end(self) -> str:
        """What follows the text of an assistant's last turn, such as `<|im_end|>`, without the space around it.

        It is empty if the template writes nothing there. Where it is several tokens, the first ends the turn.
        """
        return self._ending.removesuffix(self.next_prompt).strip()

    @functools.cached_property
    def next_prompt(self) -> str:
        """What some templates write after a last answer, though not asked to: the opening of another."""
        ended = _FIRST_TAG.match(self._ending)
        unasked = self.render([_QUESTION], prompt=True).endswith(self._ending)
        return self._ending[ended.end() :] if ended and unasked else ""

    @functools.cached_property
    def _ending(self) -> str:
        return self.render([_QUESTION, {"role": "assistant", "content": _MARK}]).partition(_MARK)[2]
