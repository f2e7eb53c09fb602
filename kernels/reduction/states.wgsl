{# What each KIND of reduction keeps, in a State of V lanes: EMPTY is that of no elements, `lift` reads that of one
   (or, with LATER, one that an earlier stage wrote), and `join` merges two. #}
{% from "common/order.wgsl" import order_key %}
{% set A = "i32" if KIND in ("max", "min") or first.scalar == input.scalar == "i32" else "f32" %}
alias A = {{ "vec4<%s>" % A if V == 4 else A }};
alias Marks = {{ "vec4<i32>" if V == 4 else "i32" }};
struct State { a: A, b: A, n: f32 }

{% if KIND in ("sum", "power", "dot") %}
const EMPTY = State();

fn lift(at: u32, position: u32, centre: A) -> State {
    let x = A(load_input(at));
  {% if KIND == "dot" %}
    return State(x, {{ "load_other(at)" if LATER else "x * (load_other(at) - centre)" }}, 0.0);
  {% elif KIND == "power" and not LATER %}
    if (params.p == 2.0) { return State(x * x, A(), 0.0); }
    let raised = select(pow(abs(x), A(params.p)), A(), (bitcast<Marks>(x) & Marks(0x7fffffff)) == Marks());
    return State(select(raised, abs(x), params.p == 1.0), A(), 0.0);
  {% else %}
    return State(x, A(), 0.0);
  {% endif %}
}

fn join(s: State, t: State) -> State { return State(s.a + t.a, s.b + t.b, 0.0); }

{% elif KIND in ("max", "min") %}
// a is the best key, and b the first place that has it. NaN wins either way.
{{ order_key(input, "A", KIND == "min") }}
const EMPTY = State(A(-2147483647 - 1), A(2147483647), 0.0);

fn lift(at: u32, position: u32, centre: A) -> State {
    var key = order_key(load_input(at));
  {% if KIND == "min" and input.scalar == "f32" %}
    key = select(key, ~EMPTY.a, key == EMPTY.a);
  {% endif %}
    let place = {{ "load_other(at)" if other else "A(i32(position))" ~ (" + vec4(0, 1, 2, 3)" if V > W else "") }};
    return State(key, place, 0.0);
}

fn join(s: State, t: State) -> State {
    return State(max(s.a, t.a), select(select(s.b, t.b, t.a > s.a), min(s.b, t.b), t.a == s.a), 0.0);
}

fn value_of(best: A) -> input_t {
    let key = {{ "~best" if KIND == "min" else "best" }};
  {% if input.scalar == "f32" %}
    return bitcast<input_t>(select(select(key, -key | EMPTY.a, key < A()), best, best == ~EMPTY.a));
  {% else %}
    return key;
  {% endif %}
}

{% elif KIND == "peak" %}
// a is the largest element, kept finite, and b the sum of exp(x - a).
const EMPTY = State(A(LOWEST), A(), 0.0);

fn lift(at: u32, position: u32, centre: A) -> State {
    let x = A(load_input(at));
  {% if LATER %}
    return State(x, load_other(at), 0.0);
  {% else %}
    let bits = bitcast<Marks>(x);
    let unbounded = select(x, A(), bits == Marks(-0x800000));  // -inf weighs nothing
    let finite = (bits & Marks(0x7fffffff)) < Marks(0x7f800000);
    return State(select(select(A(-LOWEST), A(LOWEST), bits == Marks(-0x800000)), x, finite), select(unbounded, A(1.0), finite), 0.0);
  {% endif %}
}

fn join(s: State, t: State) -> State {
    let shrink = exp(-abs(t.a - s.a));
    return State(max(s.a, t.a), select(s.b + t.b * shrink, s.b * shrink + t.b, t.a > s.a), 0.0);
}

{% else %}
// a is the mean of n elements and b the sum of their squared distances from it, so a large mean cancels nothing.
const EMPTY = State();

fn lift(at: u32, position: u32, centre: A) -> State {
  {% if LATER %}
    return State(load_input(at), load_other(at), f32(min(params.each, params.covered - position * params.each)));
  {% else %}
    return State(A(load_input(at)), A(), 1.0);
  {% endif %}
}

fn join(s: State, t: State) -> State {
    let share = t.n / max(s.n + t.n, 1.0);
    let gap = t.a - s.a;
    return State(s.a + gap * share, s.b + t.b + gap * (gap * (s.n * share)), s.n + t.n);
}
{% endif %}
