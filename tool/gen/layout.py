"""Breaks long lines of generated code the way a person would. No formatter is used, so output never varies."""

from __future__ import annotations

import re
from collections.abc import Iterable

WIDTH = 120
_SHORT = 28  # strings, and items no longer than this, share lines
_STRING = r'"(?:[^"\\]|\\.)*"'
_TOKEN = re.compile(rf"{_STRING}|[()\[\]]|, | (?:if|else|for|or|and|==|!=|[-+*]) | = |.")
_BREAKS = ((" for ",), (" if ", " else "), (" or ",), (" and ",), (" == ", " != "), (" + ", " - "), (" * ",))
_STATEMENT = re.compile(r"((?:if|elif|return) |(?:[\w.]+, )*[\w.]+ = )(.*?)(:?)\Z")


def without_strings(code: str) -> str:
    return re.sub(_STRING, '""', code)


def fit(lines: Iterable[str]) -> list[str]:
    """Break each line that is too long."""
    return [part for line in lines for part in _statement(line.lstrip(), line.removesuffix(line.lstrip()))]


def _top_level(code: str) -> list[str]:
    """The tokens of a line, with each bracketed group as one."""
    tokens: list[str] = []
    depth = 0
    for token in _TOKEN.findall(code):
        if depth:
            tokens[-1] += token
        else:
            tokens.append(token)
        depth += (token in "([") - (token in ")]")
    return tokens


def _statement(code: str, pad: str) -> list[str]:
    if len(pad + code) <= WIDTH:
        return [pad + code]
    parts = _STATEMENT.match(code)
    if parts and any(token in breaks for token in _top_level(parts[2]) for breaks in _BREAKS):
        return [f"{pad}{parts[1]}(", *_expression(parts[2], pad + "    "), f"{pad}){parts[3]}"]
    return _open_bracket(code, pad)


def _expression(code: str, pad: str, suffix: str = "") -> list[str]:
    if len(pad + code + suffix) <= WIDTH:
        return [pad + code + suffix]
    tokens = _top_level(code)
    for breaks in _BREAKS:
        if any(token in breaks for token in tokens[1:]):
            pieces = [""]
            for token in tokens:
                pieces += [""] * (token in breaks)
                pieces[-1] += token
            return [line for p in pieces for line in _expression(p.lstrip(), pad, suffix if p is pieces[-1] else "")]
    if tokens[-1].startswith('"') and len(tokens[-1]) > 60:
        return _long_string("".join(tokens[:-1]), tokens[-1][1:-1], pad, suffix)
    return _open_bracket(code + suffix, pad)


def _open_bracket(code: str, pad: str) -> list[str]:
    tokens = _top_level(code)
    index = max(range(len(tokens)), key=lambda i: len(tokens[i]) * (tokens[i][0] in "(["))
    group, inner = tokens[index], pad + "    "
    if group[0] not in "([" or len(group) == 2:
        return [pad + code]
    body, parts = group[1:-1], _top_level(group[1:-1])
    if ", " in parts and len(inner + body) > WIDTH:
        items = "".join("\0" if part == ", " else part for part in parts).split("\0")
        middle = [line for item in items for line in _expression(item, inner, ",")]
        if len(middle) == len(items) and all(len(item) <= _SHORT or item[0] == '"' for item in items):
            middle = _filled(middle)
    else:
        middle = _expression(body.removesuffix(","), inner, "," * body.endswith(","))
    return [pad + "".join(tokens[:index]) + group[0], *middle, pad + group[-1] + "".join(tokens[index + 1 :])]


def _filled(lines: list[str]) -> list[str]:
    """As many of these to a line as fit."""
    filled = lines[:1]
    for line in lines[1:]:
        joined = f"{filled[-1]} {line.lstrip()}"
        filled[-1:] = [joined] if len(joined) <= WIDTH else [filled[-1], line]
    return filled


def _long_string(prefix: str, text: str, pad: str, suffix: str) -> list[str]:
    room = max(WIDTH - len(pad + prefix + suffix) - 2, 20)
    pieces = [""]
    for word in re.findall(r"(?:\\u....|\\x..|\\.|[^\\ ]){1,10} ?| ", text):
        pieces += [""] * (len(pieces[-1] + word) > room)
        pieces[-1] += word
    lines = [f'{pad}{prefix if i == 0 else ""}"{piece}"' for i, piece in enumerate(pieces)]
    return [*lines[:-1], lines[-1] + suffix]
