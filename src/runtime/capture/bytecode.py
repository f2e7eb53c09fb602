"""Finds what a function's code reads, such as `cfg.loss["k"]`, and where each value goes.

One pass keeps a stack of expressions. An instruction that it does not know counts everything on the stack as used, and
what it pops from an empty stack is unknown. So a new Python's instructions make the guards coarser, and not wrong.
"""

from __future__ import annotations

import dis
import functools
import types
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, Literal

_IGNORED = {"NOP", "RESUME", "EXTENDED_ARG", "PUSH_NULL", "PRECALL", "KW_NAMES", "NOT_TAKEN", "TO_BOOL"}
_COMBINING = ("BINARY_", "UNARY_", "COMPARE_OP", "IS_OP", "CONTAINS_OP", "FORMAT_", "CONVERT_VALUE", "BUILD_")
_CONVERSIONS = {"str", "repr", "format", "int", "float", "round", "tuple", "list", "dict", "next"}


@dataclass(frozen=True)
class Step:
    kind: Literal["attribute", "item", "length"]
    key: Path


@dataclass(frozen=True)
class Path:
    """A variable or a constant, and the attributes and items that are taken from it in turn."""

    root: Literal["global", "local", "import", "constant", "unknown"]
    name: Any = None
    steps: tuple[Step, ...] = ()

    def then(self, kind: Literal["attribute", "item", "length"], key: Path) -> Path:
        return replace(self, steps=(*self.steps, Step(kind, key)))

    @property
    def last(self) -> Any:
        """The name that it ends with, if the code spells that out."""
        if not self.steps:
            return self.name
        key = self.steps[-1].key
        return key.name if key.root == "constant" and not key.steps else None

    @property
    def owner(self) -> Path:
        return replace(self, steps=self.steps[:-1])


UNKNOWN = Path("unknown")
_SUPER = Path("local", "__class__").then("attribute", Path("constant", "__mro__")).then("item", UNKNOWN)
_Value = Path | list[Path]
"""A list stands for a new value that was computed from these."""


@dataclass(frozen=True)
class Read:
    path: Path
    how: Literal["used", "called", "passed", "mixed in", "counted", "stored"] = "used"
    """Passed to `callee` as it is, or mixed into an argument of it. Counted means updated from itself, as by `+=`."""
    callee: Path = UNKNOWN
    statement: bool = False
    """Whether the result of that call is dropped."""


@dataclass(frozen=True)
class Summary:
    reads: tuple[Read, ...]
    assigned: frozenset[str]
    """The local variables that change after the function has started."""


@functools.lru_cache(maxsize=4096)
def summarize(code: types.CodeType) -> Summary:
    return _Scan(code).run()


def _constant(value: object) -> Path:
    return Path("constant", value)


def _parts(*values: _Value) -> list[Path]:
    return [path for value in values for path in (value if isinstance(value, list) else [value])]


def _simple(instruction: dis.Instruction) -> list[tuple[str, Any]]:
    """Python 3.13 joins pairs of loads and stores into one instruction."""
    name = instruction.opname.replace("_BORROW", "")
    if name.count("FAST") == 2:
        words = name.split("_")
        return [(f"{verb}_FAST", variable) for verb, variable in zip(words[::2], instruction.argval, strict=True)]
    if name == "BINARY_OP" and instruction.argrepr == "[]":
        return [("BINARY_SUBSCR", None)]
    return [(name.removesuffix("_CHECK"), instruction.argval)]


class _Scan:
    def __init__(self, code: types.CodeType) -> None:
        self._instructions = list(dis.get_instructions(code))
        self._cells = {*code.co_cellvars, *code.co_freevars}
        simple = (pair for instruction in self._instructions for pair in _simple(instruction))
        self._stores = Counter(variable for name, variable in simple if name in ("STORE_FAST", "STORE_DEREF"))
        self._parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        self._freevars = code.co_freevars
        self._stack: list[_Value] = []
        self._aliases: dict[str, Path] = {}
        self._reads: dict[Read, None] = {}
        self._condition: tuple[list[Path], int] | None = None
        """What an `if` has tested, and where it jumps to, while its body may yet be one call, such as a print."""

    def run(self) -> Summary:
        for self._at, instruction in enumerate(self._instructions):  # noqa: B020
            if instruction.is_jump_target:
                self._give_up()
            for name, argument in _simple(instruction):
                if name not in _IGNORED and not self._load(name, argument) and not self._store(name, argument):
                    self._compute(name, argument, instruction)
        self._give_up()
        return Summary(tuple(self._reads), frozenset(self._stores))

    def _add(self, value: _Value, how: Any = "used", callee: Path = UNKNOWN) -> None:
        statement = callee is not UNKNOWN and self._instructions[self._at + 1].opname == "POP_TOP"
        for path in _parts(value):
            if path.steps or path.root not in ("constant", "unknown"):
                self._reads[Read(path, how, callee, statement)] = None

    def _use_condition(self) -> None:
        if self._condition is not None:
            self._add(self._condition[0])
            self._condition = None

    def _give_up(self) -> None:
        self._use_condition()
        self._add(_parts(*self._stack))
        self._stack.clear()

    def _reach(self, depth: int) -> None:
        self._stack[:0] = [UNKNOWN] * (depth - len(self._stack))

    def _pop(self, count: int) -> list[_Value]:
        self._reach(count)
        return [self._stack.pop() for _ in range(count)][::-1]

    def _path(self, value: _Value) -> Path:
        if isinstance(value, Path):
            return value
        self._add(value)
        return UNKNOWN

    def _pop_place(self, name: str, argument: Any) -> Path:
        if name.endswith("SUBSCR"):
            owner, key = map(self._path, self._pop(2))
            return owner.then("item", key)
        return self._path(*self._pop(1)).then("attribute", _constant(argument))

    def _load(self, name: str, argument: Any) -> bool:
        if name in ("LOAD_CONST", "LOAD_SMALL_INT"):
            path = _constant(argument)
        elif name in ("LOAD_GLOBAL", "LOAD_NAME"):
            path = Path("global", argument)
        elif name == "LOAD_FAST" and argument in self._cells:  # the cell itself, for an inner function
            path = UNKNOWN
        elif name in ("LOAD_FAST", "LOAD_DEREF"):
            path = self._aliases.get(argument) or Path("local", argument)
        elif name in ("LOAD_ATTR", "LOAD_METHOD", "BINARY_SUBSCR"):
            path = self._pop_place(name, argument)
        elif name == "LOAD_SUPER_ATTR":
            self._pop(3)
            path = _SUPER.then("attribute", _constant(argument))
        elif name == "IMPORT_NAME":
            level, names = (self._path(value).name for value in self._pop(2))
            path = Path("import", "." * (level or 0) + (argument if names else argument.partition(".")[0]))
        elif name == "IMPORT_FROM":
            self._reach(1)
            path = self._path(self._stack[-1]).then("attribute", _constant(argument))
        else:
            return False
        self._stack.append(path)
        return True

    def _store(self, name: str, argument: Any) -> bool:
        if name in ("STORE_ATTR", "STORE_SUBSCR"):
            target = self._pop_place(name, argument)
        elif name == "STORE_GLOBAL":
            target = Path("global", argument)
        elif name == "STORE_DEREF" and argument in self._freevars:
            target = Path("local", argument)
        elif name in ("STORE_FAST", "STORE_DEREF"):
            target = UNKNOWN
        else:
            return False
        self._use_condition()
        (value,) = self._pop(1)
        once = name == "STORE_FAST" and self._stores[argument] == 1 and argument not in self._parameters
        if once and isinstance(value, Path):
            self._aliases[argument] = value
        else:
            self._add(target, "counted" if target in _parts(value) else "stored")
            self._add([path for path in _parts(value) if path != target])
        return True

    def _compute(self, name: str, argument: Any, instruction: dis.Instruction) -> None:
        if name == "COPY":
            self._reach(argument)
            self._stack.append(self._stack[-argument])
        elif name == "SWAP":
            self._reach(argument)
            self._stack[-1], self._stack[-argument] = self._stack[-argument], self._stack[-1]
        elif name == "POP_TOP":
            self._pop(1)
        elif name in ("CALL", "CALL_KW"):
            callee, *arguments = self._pop(1 + argument + (name == "CALL_KW"))
            self._stack.append(self._call(self._path(callee), arguments[:argument]))
        elif name.startswith(_COMBINING):
            self._stack.append(_parts(*self._pop(1 - dis.stack_effect(instruction.opcode, instruction.arg))))
        elif name == "MATCH_CLASS":
            self._reach(3)
            self._add(self._path(self._stack[-3]).then("attribute", UNKNOWN))
            self._give_up()
        elif name.startswith("POP_JUMP"):
            tested = _parts(*self._pop(1))
            self._give_up()
            self._condition = tested, argument
        else:
            self._give_up()

    def _call(self, callee: Path, arguments: list[_Value]) -> _Value:
        builtin = callee.name if callee.root == "global" and not callee.steps else None
        if builtin == "super":
            return _SUPER
        if builtin in ("getattr", "hasattr") and len(arguments) > 1:
            self._add(_parts(*arguments[2:]))
            return self._path(arguments[0]).then("attribute", self._path(arguments[1]))
        if builtin in ("vars", "len") and len(arguments) == 1:
            kind: Any = "attribute" if builtin == "vars" else "length"
            return self._path(arguments[0]).then(kind, _constant("__dict__" if builtin == "vars" else None))
        if callee.steps and callee.steps[-1].kind == "attribute" and callee.last == "get" and arguments:
            self._add(_parts(*arguments[1:]))
            return callee.owner.then("item", self._path(arguments[0]))
        self._add(callee, "called")
        if builtin in _CONVERSIONS or callee.root == "constant":
            return _parts(*arguments)
        for value in arguments:
            self._add(value, "passed" if isinstance(value, Path) else "mixed in", callee)
        if self._condition is not None and self._ends_branch(self._condition[1]):
            self._add(self._condition[0], "mixed in", callee)
            self._condition = None
        self._use_condition()
        return UNKNOWN

    def _ends_branch(self, target: int) -> bool:
        """Whether the call's result is dropped and the code goes on as at `target`, whose return may be copied."""
        following = [(i.opname, i.argval) for i in self._instructions[self._at + 1 : self._at + 9]]
        there = [(i.opname, i.argval) for i in self._instructions if i.offset >= target][:7]
        end = next((at + 1 for at, (name, _) in enumerate(there) if name.startswith("RETURN")), len(there))
        return following[: end + 1] == [("POP_TOP", None), *there[:end]]
