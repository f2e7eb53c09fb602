"""The messages of a chat, from the ways in which records write them."""

from __future__ import annotations

import itertools
import json
from collections.abc import Mapping
from typing import Any

from opwright.errors import InputFileError
from opwright.training import values

REASONING = ("reasoning_content", "reasoning", "thinking")
MESSAGE_PARTS = (
    *("content", *REASONING, "refusal", "audio", "images"),
    *("tool_calls", "function_call", "function_calls", "tool_responses", "tools", "functions"),
)
"""The fields of a message that hold part of the example. Others, such as `name`, only describe it."""
_ROLES = ("system", "developer", "user", "assistant", "tool", "function", "ipython")
_SPEAKERS = {
    **dict.fromkeys(("gpt", "chatgpt", "bing", "bard", "model", "function_call"), "assistant"),
    **dict.fromkeys(("observation", "function_response"), "tool"),
    "human": "user",
}


def is_learnt(message: Mapping[str, Any]) -> bool:
    weights = [message.get(name, 1) for name in ("weight", "train")]
    if odd := [weight for weight in weights if weight not in (0, 1)]:
        raise InputFileError(f"a turn's weight must be 0, for context, or 1 (got {json.dumps(odd[0])[:40]})")
    return all(weights)


def checked(name: str, message: dict[str, Any]) -> dict[str, Any]:
    values.check_strings(name, message)
    role = values.string(f"the role of {name}", message.get("role")).strip().lower()
    if role not in _ROLES:  # a template would write a misspelt one as it is, and its answers would not be learnt
        raise InputFileError(f"the role of {name} is {role!r}, not one of {', '.join(_ROLES)}")
    if calls := values.objects(f"the tool_calls of {name}", message.pop("tool_calls", None)):
        message["tool_calls"] = [_call(f"the arguments in {name}", call) for call in calls]
    content = message.get("content", "" if calls else None)
    if isinstance(content, list) and all(isinstance(part, dict) and "text" in part for part in content):
        if kinds := [part["type"] for part in content if not str(part.get("type") or "text").endswith("text")]:
            raise InputFileError(f"{name} has a part of type {json.dumps(kinds[0])[:40]}, and only text is supported")
        content = "".join(values.string(f"the text of {name}", part["text"]) for part in content)
    return {**message, "role": role, "content": values.string(f"the content of {name}", content)}


def _call(name: str, call: dict[str, Any]) -> dict[str, Any]:
    call = {key: value for key, value in call.items() if value is not None}
    if isinstance(call.get("function"), dict):
        return {**call, "function": _call(name, call["function"])}
    return {**call, "arguments": values.decoded(name, call.get("arguments"), dict)}


def from_sharegpt(turn: dict[str, Any]) -> dict[str, Any]:
    """A turn with `from` and `value` as a message. Any other is one already."""
    if "role" in turn or "from" not in turn:
        return turn
    message = dict(turn)
    speaker, value = str(message.pop("from")).strip().lower(), message.pop("value", None)
    parts = {"tool_calls": _calls(value)} if speaker == "function_call" else {} if value is None else {"content": value}
    if "loss" in message:
        parts["train"] = message.pop("loss")
    if twice := [name for name in parts if message.get(name, parts[name]) != parts[name]]:
        raise InputFileError(f"a turn with `from` gives its {twice[0]} twice; keep one")
    return {**message, "role": _SPEAKERS.get(speaker, speaker), **parts}


def _calls(value: Any) -> list[Any]:
    try:
        found = json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        raise InputFileError("the value of a function_call must be JSON, with a name and arguments") from None
    calls = found if isinstance(found, list) else [found]
    if not all(isinstance(call, dict) and "name" in call for call in calls):
        raise InputFileError("the value of a function_call must have a name and arguments")
    return [{"type": "function", "function": call} for call in calls]


def of_preference(name: str, prompt: Any, chosen: Any, rejected: Any) -> list[list[dict[str, Any]]]:
    """The prompt, and each answer. Answers may be whole chats: the prompt is then what they share."""
    asked = _turns(name, prompt, "user") if prompt else []
    answers = _turns("chosen", chosen, "assistant"), _turns("rejected", rejected, "assistant")
    pairs = zip(answers[0][:-1], answers[1][:-1], strict=False)
    shared = [turn for turn, _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)]
    repeats = shared[: len(asked)] == asked or any(turn.get("content") == prompt for turn in shared)
    return [shared if repeats else asked + shared, *(turns[len(shared) :] for turns in answers)]


def _turns(name: str, value: Any, role: str) -> list[dict[str, Any]]:
    """A text, a message or several, as messages."""
    turns = (
        [{"role": role, "content": value}] if isinstance(value, str) else [value] if isinstance(value, dict) else value
    )
    if not (turns and isinstance(turns, list) and all(isinstance(turn, dict) for turn in turns)):
        raise InputFileError(f"{name} must be a string, a message or a list of messages (got {json.dumps(value)[:40]})")
    return turns
