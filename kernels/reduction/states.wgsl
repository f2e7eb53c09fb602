{# What each KIND of reduction keeps, in a State of V lanes: EMPTY is that of no elements, `lift` makes that of one
   (or, with LATER, of an earlier stage's results), `join` merges two, and `absorb` adds four that come in order. #}
{% from "common/integers.wgsl" import carry %}
{% from "common/order.wgsl" import order_key %}
{% from "common/power.wgsl" import magnitude_to %}
{% set A = "i32" if KIND in ("max", "min") or first and first.scalar == input.scalar == "i32" else "f32" %}
alias Scalar = {{ A }};
alias A = {{ "vec4<Scalar>" if V == 4 else "Scalar" }};
struct State { a: A, b: A, n: f32 }

{% if KIND == "sum" and A == "i32" %}
// The sum is a + b * 2^32.
const EMPTY = State(A(0), A(0), 0.0);
{{ carry("A") }}

fn lift(found: input_t, other: A, position: u32, centre: A) -> State { return State(found, other, 0.0); }
fn join(s: State, t: State) -> State { return State(s.a + t.a, s.b + t.b + carry(s.a, t.a), 0.0); }

{% elif KIND in ("sum", "power", "dot") %}
const EMPTY = State(A(0), A(0), 0.0);
{{ magnitude_to("vec4<f32>" if V == 4 else "f32") }}

fn lift(found: input_t, other: A, position: u32, centre: A) -> State {
    let x = A(found);
  {% if KIND == "dot" %}
    return State(x, {{ "other" if LATER else "x * (other - centre)" }}, 0.0);
  {% elif KIND == "power" and not LATER %}
    var power = x * x;
    if (params.p != 2.0) { power = select(magnitude_to(x, params.p), abs(x), params.p == 1.0); }
    return State(power, A(0), 0.0);
  {% else %}
    return State(x, A(0), 0.0);
  {% endif %}
}

fn join(s: State, t: State) -> State { return State(s.a + t.a, s.b + t.b, 0.0); }

{% elif KIND == "prod" %}
const EMPTY = State(A(1), A(0), 0.0);

fn lift(found: input_t, other: A, position: u32, centre: A) -> State { return State(A(found), A(0), 0.0); }
fn join(s: State, t: State) -> State { return State(s.a * t.a, A(0), 0.0); }

{% elif KIND in ("max", "min") %}
// a is the best key, and b the first place that has it. NaN wins either way.
{{ order_key(input, "A", KIND == "min") }}
const EMPTY = State(A(-2147483647 - 1), A(2147483647), 0.0);

fn lift(found: input_t, other: A, position: u32, centre: A) -> State {
    var key = order_key(found);
  {% if KIND == "min" and input.scalar == "f32" %}
    key = select(key, ~EMPTY.a, key == EMPTY.a);
  {% endif %}
    let place = {{ "other" if other else "A(i32(position))" ~ (" + vec4(0, 1, 2, 3)" if V > W else "") }};
    return State(key, place, 0.0);
}

fn join(s: State, t: State) -> State {
    return State(max(s.a, t.a), select(select(s.b, t.b, t.a > s.a), min(s.b, t.b), t.a == s.a), 0.0);
}

fn first_best(s: State, t: State) -> State { return State(max(s.a, t.a), select(s.b, t.b, t.a > s.a), 0.0); }

fn value_of(best: A) -> input_t {
    let key = {{ "~best" if KIND == "min" else "best" }};
  {% if input.scalar == "f32" %}
    return bitcast<input_t>(select(select(key, -key | EMPTY.a, key < A(0)), best, best == ~EMPTY.a));
  {% else %}
    return key;
  {% endif %}
}

{% elif KIND in ("peak", "logsumexp") %}
// b is the sum of exp(x - a). Once joined, a is the largest element, kept finite so that infinities do not cancel.
const EMPTY = State(A(LOWEST), A(0), 0.0);

fn lift(found: input_t, other: A, position: u32, centre: A) -> State {
    return State(A(found), {{ "other" if LATER else "A(1.0)" }}, 0.0);
}

fn bounded(known: A, found: A) -> A { return min(max(known, found), A(-LOWEST)); }

fn join(s: State, t: State) -> State {
    let peak = bounded(s.a, t.a);
    return State(peak, s.b * exp(s.a - peak) + t.b * exp(t.a - peak), 0.0);
}

fn absorb(s: State, t0: State, t1: State, t2: State, t3: State) -> State {
    let peak = bounded(s.a, max(max(t0.a, t1.a), max(t2.a, t3.a)));
    return State(peak, s.b * exp(s.a - peak){% for i in range(4) %} + t{{ i }}.b * exp(t{{ i }}.a - peak){% endfor %}, 0.0);
}

// The same sum, relative to its own logarithm. b then makes up for a's rounding.
fn rebased(s: State) -> State {
    let base = s.a + {{ "A(logarithm(s.b.x), logarithm(s.b.y), logarithm(s.b.z), logarithm(s.b.w))" if V == 4 else "logarithm(s.b)" }};
    return State(base, s.b * exp(s.a - bounded(s.a, base)), 0.0);
}

{% else %}
// a is the mean of n elements and b the sum of their squared distances from it, so a large mean cancels nothing.
const EMPTY = State(A(0), A(0), 0.0);

fn lift(found: input_t, other: A, position: u32, centre: A) -> State {
  {% if LATER %}
    return State(found, other, f32(min(params.each, params.covered - position * params.each)));
  {% else %}
    return State(A(found), A(0), 1.0);
  {% endif %}
}

fn join(s: State, t: State) -> State {
    let share = t.n / max(s.n + t.n, 1.0);
    let gap = t.a - s.a;
    return State(s.a + gap * share, s.b + t.b + gap * (gap * (s.n * share)), s.n + t.n);
}
{% endif %}

{% if KIND not in ("peak", "logsumexp") %}
  {% set pair = "first_best" if KIND in ("max", "min") and not other else "join" %}
fn absorb(s: State, t0: State, t1: State, t2: State, t3: State) -> State {
    return join(s, {{ pair }}({{ pair }}(t0, t1), {{ pair }}(t2, t3)));
}
{% endif %}
