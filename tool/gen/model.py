"""A schema, parsed once into frozen dataclasses that remember where they came from."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from opwright.gen import expressions
from opwright.gen.expressions import Expr
from opwright.gen.jsontext import Node, Text, located

DTYPE_CLASSES = {
    "float32": ("float32",),
    "float": ("float32", "float16", "bfloat16"),
    "int32": ("int32",),
    "bool": ("bool",),
    "number": ("float32", "float16", "bfloat16", "int32"),
    "float_or_bool": ("float32", "float16", "bfloat16", "bool"),
    "any": ("float32", "float16", "bfloat16", "int32", "bool"),
}

PRODUCT_BINDINGS = {"a": "read", "b": "read", "result": "write"}
_NUMPY_NAMES = {"dim": "axis", "keepdim": "keepdims"}


@dataclass(frozen=True)
class Binding:
    name: Text
    access: str
    vector: int | Text


@dataclass(frozen=True)
class Kernel:
    name: Text
    id: int
    """-1 if the entry has none, which is a mistake."""
    source: Text
    workgroup: int | Text
    bindings: tuple[Binding, ...]
    push: Mapping[Text, str]
    constants: tuple[Text, ...]
    map: bool
    product: tuple[Text, ...]
    """The functions that it adds to the built-in GEMM, whose bindings then come first."""
    status: str
    overflow: str
    lists: Mapping[str, int]
    """The most items in each binding or push constant that is a list."""
    entry: Node

    def items(self, name: str) -> list[str]:
        """What the source calls a binding or a push constant, or each item of it."""
        return [f"{name}_{index}" for index in range(self.lists[name])] if name in self.lists else [name]

    @property
    def own_bindings(self) -> tuple[Binding, ...]:
        return self.bindings[len(PRODUCT_BINDINGS) * bool(self.product) :]

    @property
    def push_fields(self) -> list[tuple[str, str]]:
        return [(item, kind) for name, kind in self.push.items() for item in self.items(name)]

    @property
    def push_bytes(self) -> int:
        """With what the runtime adds: the workgroup count, an offset a binding, a map's layout, or the GEMM's."""
        words = sum(len(self.items(binding.name)) for binding in self.own_bindings) + (24 if self.product else 1)
        return (20 if self.map else 4) * words + sum(8 if kind == "key" else 4 for _, kind in self.push_fields)


@dataclass(frozen=True)
class Dim:
    """One item of a shape: an extent, or with `many` any number of them."""

    expr: Expr
    many: bool

    def __str__(self) -> str:
        return "*" * self.many + self.expr.text


@dataclass(frozen=True)
class Input:
    name: Text
    doc: str
    dtype: str
    shape: tuple[Dim, ...] | None
    optional: bool
    list: bool
    scalar: bool
    strided: bool
    mutated: bool
    variadic: bool

    @property
    def may_be_float(self) -> bool:
        return "float32" in DTYPE_CLASSES[self.dtype]

    @property
    def has_default(self) -> bool:
        return self.optional

    @property
    def default(self) -> None:
        return None

    @property
    def rank_keyword(self) -> str:
        """How `check.tensor` is told of its number of dimensions."""
        fixed = sum(not dim.many for dim in self.shape or ())
        exact = self.shape is not None and fixed == len(self.shape)
        return f"rank={fixed}" if exact else f"min_rank={fixed}" * bool(fixed)

    @property
    def pattern(self) -> str:
        return "" if self.shape is None else f"[{', '.join(map(str, self.shape))}]"


@dataclass(frozen=True)
class Attribute:
    name: Text
    doc: str
    type: str
    has_default: bool
    default: Any
    choices: tuple[str, ...]
    rank: Expr | None
    dynamic: bool
    variadic: bool

    @property
    def optional(self) -> bool:
        return self.has_default and self.default is None


@dataclass(frozen=True)
class Rule:
    require: Expr
    message: str
    error: str


@dataclass(frozen=True)
class View:
    of: Text
    strides: Expr
    offset: Expr | None


@dataclass(frozen=True)
class Output:
    name: Text
    doc: str
    shape: Expr | None
    dtype: Expr | None
    view: View | None
    when: Expr | None
    requires_grad: Expr | None
    hidden: bool
    list: bool
    item: bool


def spread(tensors: Iterable[Input | Output]) -> list[str]:
    """Their names as the arguments of a call, with each list unpacked."""
    return ["*" * one.list + one.name for one in tensors]


@dataclass(frozen=True)
class Launch:
    kernel: Text
    when: Expr | None
    bind: Mapping[Text, Expr]
    push: Mapping[Text, Expr]
    constants: Mapping[Text, Expr]
    threads: Expr | None
    groups: Expr | None
    flops: Expr | None
    loop: Mapping[Text, Expr]


@dataclass(frozen=True)
class Variant:
    name: Text
    needs: Expr | None
    when: Expr | None
    lets: Mapping[Text, Expr]
    launches: tuple[Launch, ...]


@dataclass(frozen=True)
class Gradient:
    inputs: tuple[Text, ...]
    expr: Expr | None
    """None says that the inputs are constants, which no gradient reaches."""


@dataclass(frozen=True)
class Overload:
    when: Expr
    call: Expr
    target: Op | None
    """The op that is called, without its own overloads. None is a mistake."""


@dataclass(frozen=True)
class Op:
    name: Text
    family: str
    doc: str
    internal: bool
    inputs: tuple[Input, ...]
    attributes: tuple[Attribute, ...]
    signature: tuple[Text, ...]
    lets: Mapping[Text, Expr]
    """With the plan, which expressions read as they do a let."""
    plan: Expr | None
    rules: tuple[Rule, ...]
    identity: Expr | None
    outputs: tuple[Output, ...]
    variants: tuple[Variant, ...]
    launches: tuple[Launch, ...]
    composite: Expr | None
    gradients: tuple[Gradient, ...]
    straight_through: Mapping[Any, Text]
    """For an input, the output that counts as that input in gradients."""
    recompute: Expr | None
    role: Text | None
    method: bool | Text
    aliases: tuple[Text, ...]
    in_place: bool | Text
    """Whether it has an in-place form, or the attribute that asks for that form."""
    in_graph: bool | Expr
    """Whether it can mutate its first input in a graph, or that input's new value there."""
    preserves: bool
    named: bool
    autocast: bool
    hooks: bool
    operators: Mapping[Text, Expr]
    reference: Text | None
    entry: Node
    """The entry as it was read, filled in from its forms. Samples and rejects are read from here."""
    overloads: tuple[Overload, ...] = ()

    @cached_property
    def arguments(self) -> dict[str, Input | Attribute]:
        """By name, in the signature's order."""
        every: list[Input | Attribute] = [*self.inputs, *self.attributes]
        by_name = {str(argument.name): argument for argument in every}
        return {name: by_name[name] for name in self.signature if name in by_name} | by_name

    @cached_property
    def positional(self) -> tuple[str, ...]:
        names: list[str] = [*(self.signature or self.arguments)]
        return tuple(names[: names.index("*")] if "*" in names else names)

    @cached_property
    def synonyms(self) -> dict[str, str]:
        """NumPy's names for its attributes, which PyTorch takes too. Each stands in for one that is left out."""
        required = [name for name, argument in self.arguments.items() if not argument.has_default]
        followed = [name for name in required if name in self.positional][:-1]  # Python allows these no default
        named = [] if self.internal else [one.name for one in self.attributes if not (one.variadic or one.dynamic)]
        pairs = _NUMPY_NAMES.items()
        return {
            own: other for own, other in pairs if own in named and own not in followed and other not in self.arguments
        }

    @cached_property
    def in_place_form(self) -> Op | None:
        """`NAME_`, as far as a caller sees it: an op that mutates its first input."""
        if not self.in_place or not self.inputs:
            return None
        first, *others = self.inputs
        return replace(
            self,
            name=located(f"{self.name}_", self.name.where),
            doc=f"`{self.name}`, in place.",
            aliases=tuple(located(f"{alias}_", alias.where) for alias in self.aliases),
            in_place=False,
            inputs=(replace(first, scalar=False, mutated=True), *others),
            attributes=tuple(one for one in self.attributes if one.name != self.in_place),
            signature=tuple(name for name in self.signature if name != self.in_place),
            outputs=(),
        )

    @property
    def functions(self) -> tuple[Op, ...]:
        """The op, and its in-place form."""
        return (self, self.in_place_form) if self.in_place_form else (self,)

    @property
    def names(self) -> dict[Text, Op]:
        """Every name that the entry defines, with the function that it stands for."""
        return {name: function for function in self.functions for name in (function.name, *function.aliases)}

    @property
    def is_view(self) -> bool:
        """Whether its result may be a view of an input."""
        return "alias" in self.entry or any(output.view for output in self.outputs)

    @property
    def variadic(self) -> str:
        """The name of its `*` parameter, if it has one."""
        return next((f"more_{name}" for name, argument in self.arguments.items() if argument.variadic), "")

    @property
    def title(self) -> str:
        """The name as a class would have it."""
        return "".join(part.capitalize() if part[:1].isalpha() else f"_{part}" for part in self.name.split("_"))

    @property
    def result_class(self) -> str:
        return f"{self.title}Result" if self.named else ""

    @property
    def results(self) -> tuple[Output, ...]:
        return tuple(output for output in self.outputs if not output.hidden)

    @property
    def mutated(self) -> tuple[Input, ...]:
        return tuple(one for one in self.inputs if one.mutated)

    @property
    def takes_out(self) -> bool:
        if (self.internal and not self.hooks) or self.identity or self.mutated or len(self.results) != 1:
            return False
        (result,) = self.results
        return not (result.view or result.list or result.when or result.item or "alias" in self.entry)

    @cached_property
    def differentiable(self) -> tuple[Input, ...]:
        """The inputs that the op's record has an edge to. Empty if it has no record."""
        if not self.gradients and (self.mutated or self.composite or self.internal):
            return ()
        constants = {name for gradient in self.gradients if gradient.expr is None for name in gradient.inputs}
        return tuple(one for one in self.inputs if one.may_be_float and not one.mutated and one.name not in constants)

    @property
    def replaced_lets(self) -> list[Text]:
        """Each variant's names for which the op's own `let` is the default."""
        return [name for variant in self.variants for name in variant.lets if name in self.lets]

    def all_launches(self) -> Iterator[Launch]:
        for variant in self.variants:
            yield from variant.launches
        yield from self.launches

    @property
    def draws_key(self) -> bool:
        values = [*self.lets.values(), *(expr for launch in self.all_launches() for expr in launch.push.values())]
        return any("random_key" in expressions.calls(expr.tree) for expr in values)


@dataclass(frozen=True)
class Formula:
    name: Text
    doc: str
    parameters: tuple[Text, ...]
    lets: Mapping[Text, Expr]
    result: Expr
    entry: Node


@dataclass(frozen=True)
class Schema:
    name: str
    version: str
    files: tuple[str, ...]
    families: Mapping[str, str]
    """Each file's family name and doc, in the order of inclusion."""
    kernels: tuple[Kernel, ...]
    ops: tuple[Op, ...]
    formulas: Mapping[str, Formula]
    retired_ids: frozenset[int]
    broken: frozenset[str]

    @cached_property
    def kernel_by_name(self) -> dict[str, Kernel]:
        return {kernel.name: kernel for kernel in self.kernels}

    @cached_property
    def op_by_name(self) -> dict[str, Op]:
        return {op.name: op for op in self.ops}

    @cached_property
    def function_by_name(self) -> dict[str, Op]:
        """The ops, with their aliases and in-place forms."""
        return {name: function for op in self.ops for name, function in op.names.items()}
