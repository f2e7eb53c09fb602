"""Restates a WGSL compiler's message at the hand-written line that it is about, with types in place of numbers."""

from __future__ import annotations

import re
from collections.abc import Callable

from opwright.errors import KernelError
from opwright.runtime.device.hooks import PREFIX
from opwright.runtime.device.kernel import Kernel

_MARK = re.compile(r"/\*@(.+?)@\*/")
_SCALARS = {"Float": "f", "Uint": "u", "Sint": "i"}
_VECTORS = {"Bi": 2, "Tri": 3, "Quad": 4}


def explain(kernel: Kernel, marked_source: str, message: str, compile: Callable[[str], object]) -> KernelError:
    """`marked_source` says where each of its lines came from."""
    lines = marked_source.splitlines()
    where, shown = kernel.source, ""
    # naga quotes the enclosing function first and the faulty expression last.
    quoted = re.findall(r"^\s*(\d+) │.*\n\s*│[ │]*\^", message, re.MULTILINE) or re.findall(r":(\d+):\d+", message)
    if quoted and int(quoted[-1]) <= len(lines):
        upto = lines[: int(quoted[-1])]
        marks = _MARK.findall("\n".join(upto))
        where, shown = marks[-1] if marks else where, "\n    " + _MARK.sub("", upto[-1]).strip()
    causes = re.findall(r"(?:error: |^\s*= )(.+)", message, re.MULTILINE) or [" ".join(message.split())]
    # naga leads up to the cause by the numbers of its own tables.
    causes = [_typed(cause) for cause in causes if not re.search(r"\[\d+\].* is invalid$", cause)] or causes
    if argument := re.search(r"Argument (\d+) value \[\d+\] doesn't match the type", message):
        numbers = {int(number) for number in re.findall(r"^\s*(\d+) │", message, re.MULTILINE)}
        causes = [_wrong_argument(_MARK.sub("", marked_source), numbers, int(argument[1]), compile)]
    text = f"{'; '.join(dict.fromkeys(causes))}{shown}"
    return KernelError(f"{where}: in kernel {kernel.label}: {text.replace(PREFIX, '') if kernel.hooked else text}")


def _typed(cause: str) -> str:
    """With naga's descriptions of types written as WGSL."""
    scalar = r"Scalar \{ kind: (\w+), width: (\d) \}"
    cause = re.sub(scalar, lambda m: f"{_SCALARS[m[1]]}{8 * int(m[2])}" if m[1] in _SCALARS else m[1].lower(), cause)
    cause = re.sub(r"Vector \{ size: (\w+), scalar: (\w+) \}", lambda m: f"vec{_VECTORS[m[1]]}<{m[2]}>", cause)
    return re.sub(r"\[\d+\] \(of type ([^()]+)\)", r"\1", re.sub(r"Scalar\((\w+)\)", r"\1", cause))


def _wrong_argument(source: str, lines: set[int], index: int, compile: Callable[[str], object]) -> str:
    """naga names neither type, but does if the argument is compared with a value of the parameter's type."""
    declared = {
        name: re.findall(r"\w+\s*:\s*((?:[^,<]|<.*?>(?!\s*>))+)", parameters)
        for name, parameters in re.findall(r"\bfn\s+(\w+)\s*\(([^)]*)\)", source)
    }
    for call in re.finditer(r"(?<!fn )\b(\w+)\s*\(", source):
        if source.count("\n", 0, call.start()) + 1 in lines and index < len(declared.get(call[1], ())):
            start, end = _argument(source, call.end(), index)
            value = f"array<{declared[call[1]][index]}, 2>()[params.groups]"
            probe = f"select({value}, {value}, ({source[start:end]}) == {value})"
            try:
                compile(source[:start] + probe + source[end:])
            except KernelError as error:
                types = re.search(r"Equal can't work with ([\w<>]+) and ([\w<>]+)", _typed(str(error)))
                if types and types[1] != types[2]:
                    return f"argument {index + 1} of {call[1]} must be {types[2]}, but is {types[1]}"
    return f"argument {index + 1} of the call has another type than its parameter"


def _argument(source: str, start: int, index: int) -> tuple[int, int]:
    """Where an argument begins and ends, in the call whose arguments begin at `start`."""
    edges, depth = [start - 1], 0
    for at in range(start, len(source)):
        depth += (source[at] in "([") - (source[at] in ")]")
        if depth < 0 or (depth == 0 and source[at] == ","):
            edges.append(at)
        if depth < 0:
            break
    return (edges[index] + 1, edges[index + 1]) if index + 1 < len(edges) else (start, start)
