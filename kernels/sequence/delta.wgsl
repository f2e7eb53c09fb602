// The gated delta rule, token by token, and its gradients. With S a head's [DK, DV] state, each token does
//
//   P = exp(g) S      u = v - P'k      S = P + k (beta u)'      o = scale S'q
//
// A column of S needs no other column, so it stays in registers for the whole sequence. So does a column of H, the
// gradient of S, going backward. The gradients of q, k and g sum along rows instead; but once u and v's gradient are
// known, rows are independent too, and each chunk of 64 tokens can start from the S and H that were kept at its ends.
{% from "common/quad.wgsl" import frame, vector, each with context %}
{{ frame() }}

const CHUNK = 64u;
fn chunks() -> u32 { return (params.tokens + CHUNK - 1u) / CHUNK; }
// A head's token, in a tensor of [batch, tokens, heads].
fn token_of(head: u32, t: u32) -> u32 { return (head / params.heads * params.tokens + t) * params.heads + head % params.heads; }

{# Move a column of a [DK, DV] matrix that starts at `start`, to or from the registers `name`. #}
{% macro read_column(name, source, start) %}
  {% call(i) each(DK) %}
        {{ name }}[{{ i }}] = Vec({% for j in range(V) %}load_{{ source }}({{ start }} + (column + {{ j }}u) * {{ DV }}u), {% endfor %});
  {% endcall %}
{% endmacro %}

{% macro write_column(name, target, start) %}
  {% call(i) each(DK) %}
    {% for j in range(V) %}
        store_{{ target }}({{ start }} + (column + {{ j }}u) * {{ DV }}u, part({{ name }}[{{ i }}], {{ j }}u));
    {% endfor %}
  {% endcall %}
{% endmacro %}

// @kernel delta_forward, delta_reverse
// These have few invocations, so a token that waited for its own loads would cost a trip to memory. With STAGED, a
// workgroup's columns are all of one head, and it fetches so many tokens at once into its own memory.
{% set vectors = ["k", "q"] if o is not defined or o else ["k"] %}
fn gates_at(at: u32) -> vec2<f32> { return vec2(exp(load_g(at)), load_beta(at)); }
{% if STAGED %}
const STAGED = {{ STAGED }}u;
const COLUMNS = WORKGROUP / {{ LANES }}u;
const ROW = {{ DK // V }}u;
var<workgroup> staged_gates: array<vec2<f32>, STAGED>;
var<workgroup> staged_scalars: array<vec2<f32>, STAGED * COLUMNS>;
  {% for name in vectors %}
var<workgroup> staged_{{ name }}: array<Vec, STAGED * ROW>;
fn {{ name }}_of(at: u32, t: u32, column: u32) -> Vec { return staged_{{ name }}[t % STAGED * ROW + column / V]; }
  {% endfor %}
fn gates_of(at: u32, t: u32) -> vec2<f32> { return staged_gates[t % STAGED]; }
fn scalars_of(at: u32, t: u32, j: u32) -> vec2<f32> { return staged_scalars[t % STAGED * COLUMNS + j % COLUMNS]; }

// The run of tokens that holds t. Every load starts before the barrier, while other subgroups still compute.
fn stage(group: u32, lane: u32, t: u32) {
    let head = min(group * COLUMNS, params.count - 1u) / {{ DV }}u;
    let first = t / STAGED * STAGED;
    let last_token = params.tokens - 1u;
  {% set items, scalars = range(0, STAGED * DK // V, 64), range(0, STAGED * 64 // LANES, 64) %}
  {% for item in items %}
    let place{{ item }} = token_of(head, min(first + (lane + {{ item }}u) / ROW, last_token)) * {{ DK }}u + (lane + {{ item }}u) % ROW * V;
    {% for name in vectors %}
    let {{ name }}{{ item }} = load_{{ name }}(place{{ item }});
    {% endfor %}
  {% endfor %}
  {% for item in scalars %}
    let token{{ item }} = token_of(head, min(first + (lane + {{ item }}u) / COLUMNS, last_token));
    let scalars{{ item }} = scalars_at(token{{ item }} * {{ DV }}u + group * COLUMNS % {{ DV }}u + lane % COLUMNS);
  {% endfor %}
    let gates = gates_at(token_of(head, min(first + lane % STAGED, last_token)));
    workgroupBarrier();
  {% for item in items %}
    {% for name in vectors %}
    staged_{{ name }}[lane + {{ item }}u] = {{ name }}{{ item }};
    {% endfor %}
  {% endfor %}
  {% for item in scalars %}
    staged_scalars[lane + {{ item }}u] = scalars{{ item }};
  {% endfor %}
    if (lane < STAGED) { staged_gates[lane] = gates; }
    workgroupBarrier();
}
{% else %}
  {% for name in vectors %}
fn {{ name }}_of(at: u32, t: u32, column: u32) -> Vec { return load_{{ name }}(at * {{ DK }}u + column); }
  {% endfor %}
fn gates_of(at: u32, t: u32) -> vec2<f32> { return gates_at(at); }
fn scalars_of(at: u32, t: u32, j: u32) -> vec2<f32> { return scalars_at(at * {{ DV }}u + j); }
{% endif %}

// @kernel delta_forward
fn scalars_at(i: u32) -> vec2<f32> { return vec2(load_v(i), 0.0); }

// For the backward pass, `o` is absent, and u and each chunk's first S are kept.
fn run(group: u32, lane: u32) {
    let share = share_of(group, lane, params.count);
    let head = share.index / {{ DV }}u;
    let j = share.index % {{ DV }}u;
    var s: {{ vector(DK) }};
{% if state %}
{{ read_column("s", "state", "head * %du + j" % (DK * DV)) }}
{% endif %}
    for (var t = 0u; t < params.tokens; t++) {
{% if starts %}
        if (t % CHUNK == 0u && share.real) {
{{ write_column("s", "starts", "(head * chunks() + t / CHUNK) * %du + j" % (DK * DV)) }}
        }
{% endif %}
{% if STAGED %}
        if (t % STAGED == 0u) { stage(group, lane, t); }
{% endif %}
        let at = token_of(head, t);
        let gates = gates_of(at, t);
        let decay = gates.x;
        let rate = gates.y;
        let value = scalars_of(at, t, j).x;
        var keys: {{ vector(DK) }};
        var queries: {{ vector(DK) }};
        var recalled = Vec();
{% call(i) each(DK) %}
        keys[{{ i }}] = k_of(at, t, column);
  {% if o %}
        queries[{{ i }}] = q_of(at, t, column);
  {% endif %}
        recalled += s[{{ i }}] * keys[{{ i }}];
{% endcall %}
        let u = value - decay * whole(recalled);
        var answer = Vec();
{% call(i) each(DK) %}
        s[{{ i }}] = decay * s[{{ i }}] + keys[{{ i }}] * (rate * u);
        answer += s[{{ i }}] * queries[{{ i }}];
{% endcall %}
        let result = {{ "params.scale * whole(answer)" if o else "u" }};
        if (share.leads) { store_{{ "o" if o else "errors" }}(at * {{ DV }}u + j, result); }
    }
{% if last %}
    if (share.real) {
{{ write_column("s", "last", "head * %du + j" % (DK * DV)) }}
    }
{% endif %}
}

// @kernel delta_reverse
fn scalars_at(i: u32) -> vec2<f32> { return vec2(load_errors(i), params.scale * load_grad_o(i)); }

// `beta_terms` sum to beta's gradient. `ends` keeps H after each chunk's last token.
fn run(group: u32, lane: u32) {
    let share = share_of(group, lane, params.count);
    let head = share.index / {{ DV }}u;
    let j = share.index % {{ DV }}u;
    var h: {{ vector(DK) }};
{{ read_column("h", "grad_last", "head * %du + j" % (DK * DV)) }}
    for (var left = params.tokens; left > 0u; left--) {
        if ((left % CHUNK == 0u || left == params.tokens) && share.real) {
{{ write_column("h", "ends", "(head * chunks() + (left - 1u) / CHUNK) * %du + j" % (DK * DV)) }}
        }
        let t = left - 1u;
{% if STAGED %}
        if (left % STAGED == 0u || left == params.tokens) { stage(group, lane, t); }
{% endif %}
        let at = token_of(head, t);
        let gates = gates_of(at, t);
        let decay = gates.x;
        let rate = gates.y;
        let scalars = scalars_of(at, t, j);
        let u = scalars.x;
        let upstream = scalars.y;
        var keys: {{ vector(DK) }};
        var along = Vec();
{% call(i) each(DK) %}
        keys[{{ i }}] = k_of(at, t, column);
        h[{{ i }}] += q_of(at, t, column) * upstream;
        along += h[{{ i }}] * keys[{{ i }}];
{% endcall %}
        let of_update = whole(along);
{% call(i) each(DK) %}
        h[{{ i }}] = decay * (h[{{ i }}] - keys[{{ i }}] * (rate * of_update));
{% endcall %}
        if (share.leads) {
            store_of_v(at * {{ DV }}u + j, rate * of_update);
            store_beta_terms(at * {{ DV }}u + j, u * of_update);
        }
    }
    if (share.real) {
{{ write_column("h", "of_state", "head * %du + j" % (DK * DV)) }}
    }
}

// @kernel delta_rows
// A row of S goes forward through a chunk, then that row of H comes back. `g_terms` sum to g's gradient, which is
// <H, S> before the token. That is exact at the chunk's end, and carried back from there by what each token adds.
fn run(group: u32, lane: u32) {
    let share = share_of(group, lane, params.count);
    let i = share.index % {{ DK }}u;
    let head = share.index / {{ DK }}u / chunks();
    let begin = share.index / {{ DK }}u % chunks() * CHUNK;
    let length = min(CHUNK, params.tokens - begin);
    var row: {{ vector(DV) }};
{% call(n) each(DV) %}
        row[{{ n }}] = load_starts(share.index * {{ DV }}u + column);
{% endcall %}
    // Every invocation takes as many turns, because those of a subgroup may be in chunks of different lengths.
    let turns = min(CHUNK, params.tokens);
    for (var t = 0u; t < turns; t++) {
        let live = t < length;
        let at = token_of(head, begin + min(t, length - 1u));
        let decay = select(1.0, exp(load_g(at)), live);
        let step = select(0.0, load_k(at * {{ DK }}u + i) * load_beta(at), live);
        var lost = Vec();
        var answered = Vec();
{% call(n) each(DV) %}
        lost += row[{{ n }}] * load_of_v(at * {{ DV }}u + column);
        row[{{ n }}] = decay * row[{{ n }}] + step * load_errors(at * {{ DV }}u + column);
        answered += row[{{ n }}] * load_grad_o(at * {{ DV }}u + column);
{% endcall %}
        let sums = vec2(params.scale * whole(answered), -decay * whole(lost));
        if (share.leads && live) {
            store_of_q(at * {{ DK }}u + i, sums.x);
            store_of_k(at * {{ DK }}u + i, sums.y);
        }
    }
    var overlap = Vec();
{% call(n) each(DV) %}
        let h = load_ends(share.index * {{ DV }}u + column);
        overlap += row[{{ n }}] * h;
        row[{{ n }}] = h;
{% endcall %}
    var carried = whole(overlap);
    for (var t = 0u; t < turns; t++) {
        let at = token_of(head, begin + length - 1u - min(t, length - 1u));
        let decay = exp(load_g(at));
        let query = load_q(at * {{ DK }}u + i);
        let key = load_k(at * {{ DK }}u + i);
        var written = Vec();
{% call(n) each(DV) %}
        row[{{ n }}] += (params.scale * query) * load_grad_o(at * {{ DV }}u + column);
        written += row[{{ n }}] * load_errors(at * {{ DV }}u + column);
        row[{{ n }}] = decay * (row[{{ n }}] - key * load_of_v(at * {{ DV }}u + column));
{% endcall %}
        let by_update = load_beta(at) * whole(written);
        if (share.leads && t < length) {
            let by_recall = load_of_k(at * {{ DK }}u + i);
            carried += query * load_of_q(at * {{ DK }}u + i) + key * (by_recall - by_update);
            store_of_k(at * {{ DK }}u + i, by_recall + by_update);
            store_g_terms(at * {{ DK }}u + i, carried);
        }
    }
}
