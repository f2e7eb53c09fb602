"""An op's Python signature and docstring."""

from __future__ import annotations

import itertools
import textwrap

from opwright.gen.expressions import escape, literal
from opwright.gen.layout import WIDTH
from opwright.gen.model import Attribute, Input, Op, Output
from opwright.gen.vocabulary import CONSTANTS

_TYPES = {  # as passed, and once checked
    "int": ("int", "int"),
    "dim": ("int", "int"),
    "float": ("float", "float"),
    "number": ("float", "float"),
    "bool": ("bool", "bool"),
    "choice": ("str", "str"),
    "dtype": ("rt.DType", "rt.DType"),
    "device": ("rt.DeviceName | str | int", "rt.DeviceName"),
    "ints": ("int | Sequence[int]", "tuple[int, ...]"),
    "dims": ("int | Sequence[int]", "tuple[int, ...]"),
    "floats": ("float | Sequence[float]", "tuple[float, ...]"),
    "generator": ("rt.Generator", "rt.Generator"),
    "index": ("Any", "Any"),
    "unsupported": ("Any", "Any"),
}
_WORDS = {"ints": "int or ints", "floats": "float or floats", "dim": "dimension", "dims": "dimension or dimensions"}
_WORDS["index"] = "Python value"


def annotation(value: Input | Attribute | Output, checked: bool = False) -> str:
    if isinstance(value, Output):
        return "tuple[Tensor, ...]" if value.list else "Tensor | None" if value.when else "Tensor"
    if isinstance(value, Input):
        base = "Sequence[Tensor]" if value.list else "Tensor | float" if value.scalar and not checked else "Tensor"
        base = f"Tensor | {base}" if value.variadic and not checked else base
    else:
        base = _TYPES[value.type][checked]
        base += " | str" * (value.type == "ints" and bool(value.choices))
        base += f" | rt.Dynamic[{base}]" if value.dynamic else ""
    return f"{base} | None" if value.optional and base != "Any" else base


def default(argument: Input | Attribute) -> str:
    if isinstance(argument, Attribute) and argument.default is not None:
        if argument.type == "dtype":
            return CONSTANTS.get(argument.default, "None")
        if argument.type == "float" and type(argument.default) is int:
            return repr(float(argument.default))
    return literal(argument.default)


def parameters(op: Op, typed: bool = True) -> list[str]:
    """Without types they are for the manual, which leaves the synonyms out."""

    def spell(argument: Input | Attribute) -> str:
        if typed and argument.name in op.synonyms and not argument.has_default:
            return spell_optional(argument.name, argument)
        name = f"{argument.name}: {annotation(argument)}" if typed else argument.name
        return name + ((" = " if typed else "=") + default(argument) if argument.has_default else "")

    def spell_optional(name: str, argument: Input | Attribute) -> str:
        return f"{name}: {annotation(argument).removesuffix(' | None')} | None = None"

    positional = [spell(argument) for name, argument in op.arguments.items() if name in op.positional]
    keywords = [spell(argument) for name, argument in op.arguments.items() if name not in op.positional]
    keywords += [spell_optional(other, op.arguments[name]) for name, other in op.synonyms.items() if typed]
    keywords += ["hooks: rt.Hooks | None = None"] * op.hooks
    if op.takes_out:
        keywords.append("out: Tensor | None = None" if typed else "out=None")
    each = ": Tensor" if any(one.variadic for one in op.inputs) else ": int"
    star = [f"*{op.variadic}{each * typed}"] if op.variadic else ["*"] * bool(keywords)
    return positional + star + keywords


def forwarding(op: Op, to: Op | None = None) -> list[str]:
    """The arguments that pass the op's own parameters on: to itself, or `to` an op that has those and others."""
    pairs = zip(op.positional, (to or op).positional, strict=False)
    leading = [name for name, _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)]
    keywords = [name for name in op.arguments if name not in leading]
    keywords += [*op.synonyms.values()] + ["out"] * op.takes_out
    return [*leading, *([f"*{op.variadic}"] if op.variadic else []), *(f"{name}={name}" for name in keywords)]


def returns(op: Op, module: str = "") -> str:
    own = _own_returns(op, module)
    return own if all(one.target and _own_returns(one.target, module) == own for one in op.overloads) else "Any"


def _own_returns(op: Op, module: str) -> str:
    if op.named:
        return module + op.result_class
    in_place = "Sequence[Tensor]" if any(one.list for one in op.mutated[:1]) else "Tensor"
    types = ["Any" if output.item else annotation(output) for output in op.results] or [in_place]
    return types[0] if len(types) == 1 else f"tuple[{', '.join(types)}]"


def describe(value: Input | Attribute | Output, tick: str) -> str:
    """One argument or output in words, with code between `tick`s."""
    if isinstance(value, Input):
        kind = "" if value.dtype == "any" else value.dtype.replace("_", " ").replace("number", "float or int32") + " "
        facts = [f"{kind}{'tensors' if value.list else 'tensor'}{' or Python number' * value.scalar}"]
        facts += [tick + value.pattern + tick] * bool(value.pattern) + ["changed in place"] * value.mutated
    elif isinstance(value, Output) and value.item:
        facts = ["a Python value, so the call waits for the device"]
    elif isinstance(value, Output):
        facts = [f"a view of {tick}{value.view.of}{tick}" if value.view else "tensors" if value.list else "tensor"]
        facts += [tick + value.shape.text + tick] if value.shape and len(value.shape.text) < 48 else []
    elif value.type == "unsupported":
        facts = ["not supported"]
    else:
        kinds = [_WORDS.get(value.type, value.type)] * (value.type != "choice")
        facts = [" or ".join(kinds + [tick + repr(str(choice)) + tick for choice in value.choices])]
        facts += ["dynamic"] * value.dynamic
    return f"{', '.join(facts)}. {value.doc}".strip()


def wrap(text: str, indent: int, first: str = "", rest: str = "") -> list[str]:
    """A paragraph as the escaped lines of a docstring."""
    width = room = WIDTH - indent - 6  # less the quotes
    while True:
        lines = textwrap.wrap(text, width, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False)
        escaped = [escape(line) for line in lines] or [""]
        if max(map(len, escaped)) <= room:
            return escaped
        width = width * 3 // 4


def quoted(lines: list[str]) -> str:
    return '"""' + "\n".join(lines) + "\n" * (len(lines) > 1) + '"""'


def docstring(op: Op, indent: int = 4, full: bool = True) -> str:
    def section(title: str, items: list[tuple[str, str]]) -> list[str]:
        body = [line for name, text in items for line in wrap(f"{name}: {text}", indent, " " * 4, " " * 8)]
        return ["", f"{title}:", *body] if body else []

    summary, *details = op.doc.strip().splitlines() or [op.name]
    lines = wrap(summary, indent)
    if full:
        lines += [line for paragraph in details if paragraph.strip() for line in ("", *wrap(paragraph, indent))]
        arguments = [(name, describe(argument, "``")) for name, argument in op.arguments.items()]
        lines += section("Args", arguments + [("out", "a tensor to write the result into.")] * op.takes_out)
        lines += section("Returns", [(output.name, describe(output, "``")) for output in op.results])
    return quoted(lines)
