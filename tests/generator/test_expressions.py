"""Seeded properties of the expression parser, the emitter and the line breaker."""

import ast
import contextlib
import math

from hypothesis import given, settings
from hypothesis import strategies as st

from opwright.gen.expressions import ExpressionError, Writer, free_names, literal, negate, parse
from opwright.gen.layout import fit

SEEDED = settings(derandomize=True, database=None, max_examples=400, deadline=None)
SIGNS = ["+", "-", "*", "/", "//", "%", "**", "@", "<", "<=", "==", "!=", "in", "not in", "and", "or"]
SHAPES = ["(not {})", "(-{})", "({}).shape", "({})[-{}]", "({})[{}:{}]", "f({}, key={})", "({} if {} else {})"]
SHAPES += ["({},)", "({}, *({}))", "({} < {} <= {})", *(f"({{}} {sign} {{}})" for sign in SIGNS)]
ATOMS = st.sampled_from(["alpha", "beta_with_a_rather_long_name", "0", "17", "2.5e-07", "True", "None", "'a, (b'"])
TEXTS = st.recursive(
    ATOMS,
    lambda inner: st.builds(
        lambda shape, parts: shape.format(*parts), st.sampled_from(SHAPES), st.tuples(inner, inner, inner)
    ),
    max_leaves=40,
).filter(lambda text: len(text) < 900)


@SEEDED
@given(TEXTS)
def test_an_emitted_expression_parses_to_the_same_tree(text):
    tree = parse(text)
    assert ast.dump(parse(Writer().write(tree))) == ast.dump(tree)


@SEEDED
@given(
    TEXTS,
    st.sampled_from(["value = {}", "return {}", "a, b = {}", "launch(kernel, {}, last)", "if {}:"]),
    st.sampled_from([0, 8, 40]),
)
def test_breaking_a_line_keeps_its_meaning(text, statement, indent):
    line = statement.format(Writer().write(parse(text)))
    body = " pass" if line.endswith(":") else ""
    assert ast.dump(ast.parse("\n".join(fit([" " * indent + line])).strip() + body)) == ast.dump(ast.parse(line + body))


@SEEDED
@given(
    st.text()
    | st.lists(st.sampled_from([*"()[]{}.,:=*'\"_ \n", "a", "1", "for", "in", "if", "lambda", "await"])).map("".join)
)
def test_any_text_is_refused_cleanly_or_emitted_as_valid_python(text):
    with contextlib.suppress(ExpressionError):
        emitted = ast.parse(Writer().write(parse(text)), mode="eval")
        names = [getattr(node, "id", None) or getattr(node, "attr", "") for node in ast.walk(emitted)]
        assert not any(name.startswith("_") for name in names)
        assert not any(
            isinstance(node, ast.Lambda | ast.NamedExpr | ast.Await | ast.Dict) for node in ast.walk(emitted)
        )


@SEEDED
@given(st.text(st.characters(), max_size=300))
def test_a_string_survives_being_written_and_broken_into_lines(text):
    assert ast.literal_eval("\n".join(fit([literal([text, 1])]))) == (text, 1)


@SEEDED
@given(
    st.sampled_from(
        [
            "a < b",
            "a == b",
            "not a",
            "a in [b]",
            "a is None",
            "0 < a != b",
            "a or b",
            "a == 0 or not b",
            "a != 1 and b in [0]",
        ]
    ),
    *[st.sampled_from([0, 1, math.nan])] * 2,
)
def test_a_negated_rule_holds_exactly_when_the_rule_does_not(text, a, b):
    assert bool(eval(Writer().write(negate(parse(text))), {"a": a, "b": b})) is not bool(eval(text, {"a": a, "b": b}))


def test_a_comprehension_binds_its_own_name_and_becomes_a_tuple():
    tree = parse("[f(n) + k for n in sizes if n > low]")
    assert list(free_names(tree)) == ["sizes", "k", "low"]
    assert Writer().write(tree) == "tuple([f(n) + k for n in sizes if n > low])"
