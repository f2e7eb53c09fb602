// The state-space scan, in chunks that run side by side. A head's token has three gates, g, w and d, and does
//
//   S = exp(g) S      y = S C + d x      S = S + w x B'
//
// With H the gradient of S, each gradient is such a scan too, of a query, a key and a value:
//
//   result   q   k   v    state                       which is
//   y        C   B   x    S                           [v, k]
//   of C     dy  x   B    S                           [k, v]: TRANSPOSED
//   of x     B   C   dy   H: REVERSE, last to first   [v, k]
//   of B     x   dy  C    H: REVERSE                  [k, v]: TRANSPOSED
//
// Decays are only multiplied, or their logarithms added, so no difference of large numbers is ever exponentiated.

// @kernel scan_summaries, scan_chunks
// An invocation keeps 4 value features by 4 QUADS key features of a chunk's state in registers, so that each vector
// that it loads serves 16 products. With STAGED, LANES invocations share the key features, and a workgroup fetches so
// many tokens at once into its own memory, where it also sums the lanes' parts. Both sizes of a head are multiples of 4.
{% set reads = q is defined %}
alias Quad = vec4<f32>;
alias Block = mat4x4<f32>;  // a column for each key feature

// `index` counts along [chunks, batch, heads], and `first` along [batch, tokens].
struct Chunk { index: u32, head: u32, group: u32, first: u32, length: u32, is_last: bool }

fn chunk_of(index: u32) -> Chunk {
    let head = index % params.heads;
    let sequence = index / params.heads % params.batch;
    let begin = index / params.heads / params.batch * params.chunk;
    let left = params.tokens - begin;
    return Chunk(index, head, head / (params.heads / params.sets), sequence * params.tokens + begin, min(left, params.chunk), left <= params.chunk);
}

// A summary goes against the scan, so that it knows how much of each token is left at the far end.
fn token_of(chunk: Chunk, turn: u32) -> u32 { return chunk.first + {{ "chunk.length - 1u - turn" if REVERSE == reads else "turn" }}; }
fn in_heads(chunk: Chunk, turn: u32) -> u32 { return token_of(chunk, turn) * params.heads + chunk.head; }
fn in_groups(chunk: Chunk, turn: u32) -> u32 { return token_of(chunk, turn) * params.sets + chunk.group; }
fn in_keys(chunk: Chunk, turn: u32) -> u32 { return {{ "in_heads" if TRANSPOSED else "in_groups" }}(chunk, turn) * params.dk; }
fn in_values(chunk: Chunk, turn: u32) -> u32 { return {{ "in_groups" if TRANSPOSED else "in_heads" }}(chunk, turn) * params.dv; }

// The place of one of a block's four vectors.
fn in_state(index: u32, row: u32, column: u32, i: u32) -> u32 {
    return index * params.dk * params.dv + {{ "(row + i) * params.dv + column" if TRANSPOSED else "(column + i) * params.dk + row" }};
}
fn turned(block: Block) -> Block { return {{ "block" if TRANSPOSED else "transpose(block)" }}; }

struct Token { g: f32, w: f32, d: f32, value: Quad, partner: Quad }

fn fetch(chunk: Chunk, turn: u32, column: u32) -> Token {
    let at = 3u * in_heads(chunk, turn);
    let place = in_values(chunk, turn) + column;
    return Token(load_gates(at), load_gates(at + 1u), load_gates(at + 2u), load_v(place), partner_at(place));
}
fn written_by(token: Token) -> Quad { return token.value{{ "" if REVERSE else " * token.w" }}; }

{# Runs the caller's body for each of the invocation's blocks that is inside the state. #}
{% macro each_block() %}
  {% for i in range(QUADS) %}
    { let row = 4u * (part + {{ i * LANES }}u); if (row < params.dk && column < params.dv) {
{{ caller(i) }}    } }
  {% endfor %}
{% endmacro %}

{% macro keep(target, index) %}
  {% call(i) each_block() %}
        let block = turned(s{{ i }});
    {% for j in range(4) %}
        store_{{ target }}(in_state({{ index }}, row, column, {{ j }}u), block[{{ j }}]);
    {% endfor %}
  {% endcall %}
{% endmacro %}

// @kernel scan_summaries
// What each chunk adds to the state, and the logarithm of its whole decay.
fn partner_at(place: u32) -> Quad { return Quad(0); }

{% macro begin() %}
    var elapsed = 0.0;
{% endmacro %}

{# One token, from `g` and `value`. `vector` spells the load of a block's keys or queries. #}
{% macro advance(vector) %}
        let left = value * exp(elapsed{{ " + g" if REVERSE else "" }});
        elapsed += g;
  {% for i in range(QUADS) %}
        { let keys = {{ vector % ("k", i * LANES) }}; s{{ i }} += Block(left * keys.x, left * keys.y, left * keys.z, left * keys.w); }
  {% endfor %}
{% endmacro %}

{% macro end() %}
{{ keep("states", "chunk.index" if REVERSE else "chunk.index + params.batch * params.heads") }}
    if (part == 0u && column == 0u) { store_totals(chunk.index, elapsed); }
{% endmacro %}

// @kernel scan_chunks
fn partner_at(place: u32) -> Quad { return {{ "load_partner(place)" if partner else "Quad(0)" }}; }

// `terms` sum to what was recalled times the partner, and in their second half to the value times the partner.
fn finish(chunk: Chunk, turn: u32, column: u32, token: Token, recalled: Quad) {
    let at = in_heads(chunk, turn) * params.dv + column;
    store_result(at, recalled{{ " * token.w" if REVERSE else "" }}{{ "" if TRANSPOSED else " + token.d * token.value" }});
{% if partner %}
    store_terms(at / 4u, dot(recalled, token.partner));
  {% if not TRANSPOSED %}
    store_terms((params.batch * params.tokens * params.heads * params.dv + at) / 4u, dot(token.value, token.partner));
  {% endif %}
{% endif %}
}

{% macro begin() %}
  {% if starts %}
    {% call(i) each_block() %}
        s{{ i }} = turned(Block({% for j in range(4) %}load_starts(in_state(chunk.index, row, column, {{ j }}u)), {% endfor %}));
    {% endcall %}
  {% endif %}
{% endmacro %}

{% macro advance(vector) %}
        let decay = exp(g);
        var recalled = Quad(0);
  {% for i in range(QUADS) %}
        {
            let keys = {{ vector % ("k", i * LANES) }};
            let queries = {{ vector % ("q", i * LANES) }};
    {% for j in range(4) %}
      {% if REVERSE %}
            recalled += s{{ i }}[{{ j }}] * queries[{{ j }}];
            s{{ i }}[{{ j }}] = decay * (s{{ i }}[{{ j }}] + value * keys[{{ j }}]);
      {% else %}
            s{{ i }}[{{ j }}] *= decay;
            recalled += s{{ i }}[{{ j }}] * queries[{{ j }}];
            s{{ i }}[{{ j }}] += value * keys[{{ j }}];
      {% endif %}
    {% endfor %}
        }
  {% endfor %}
{% endmacro %}

{% macro end() %}
  {% if last %}
    if (chunk.is_last) {
{{ keep("last", "chunk.index % (params.batch * params.heads)") }}
    }
  {% endif %}
{% endmacro %}

// @kernel scan_summaries, scan_chunks
{% if STAGED %}
const STAGED = {{ STAGED }}u;  // no more than LANES, since a lane fetches and finishes the token of its own number
const COLUMNS = {{ THREADS // LANES }}u;
const ROW = {{ LANES * QUADS }}u;
var<workgroup> staged_g: array<f32, STAGED>;
var<workgroup> staged_v: array<Quad, STAGED * COLUMNS>;
var<workgroup> staged_k: array<Quad, STAGED * ROW>;
  {% if reads %}
var<workgroup> staged_q: array<Quad, STAGED * ROW>;
var<workgroup> parts: array<Quad, STAGED * {{ THREADS }}u>;
  {% endif %}
  {% set vectors, items = ["k", "q"] if reads else ["k"], range(0, STAGED * LANES * QUADS, THREADS) %}

fn run(group: u32, lane: u32) {
    let blocks = (params.dv / 4u + COLUMNS - 1u) / COLUMNS;
    let chunk = chunk_of(group / blocks);
    let part = lane / COLUMNS;
    let column = 4u * (group % blocks * COLUMNS + lane % COLUMNS);
  {% for i in range(QUADS) %}
    var s{{ i }} = Block();
  {% endfor %}
{{ begin() }}
    for (var done = 0u; done < chunk.length; done += STAGED) {
        let count = min(STAGED, chunk.length - done);
        let leads = part < count && column < params.dv;
        var token = Token();
        if (leads) { token = fetch(chunk, done + part, column); }
  {% for item in items %}
    {% for name in vectors %}
        var {{ name }}{{ item }} = Quad(0);
    {% endfor %}
        { let slot = (lane + {{ item }}u) / ROW; let row = (lane + {{ item }}u) % ROW * 4u; if (slot < count && row < params.dk) {
    {% for name in vectors %}
            {{ name }}{{ item }} = load_{{ name }}(in_keys(chunk, done + slot) + row);
    {% endfor %}
        } }
  {% endfor %}
  {% for item in items %}
        if (lane + {{ item }}u < STAGED * ROW) { {% for name in vectors %}staged_{{ name }}[lane + {{ item }}u] = {{ name }}{{ item }}; {% endfor %}}
  {% endfor %}
        if (part < STAGED) {
            staged_v[lane] = written_by(token);
            if (lane % COLUMNS == 0u) { staged_g[part] = token.g; }
        }
        workgroupBarrier();
        for (var slot = 0u; slot < count; slot++) {
            let g = staged_g[slot];
            let value = staged_v[slot * COLUMNS + lane % COLUMNS];
{{ advance("staged_%s[slot * ROW + part + %du]") }}
  {% if reads %}
            parts[slot * WORKGROUP + lane] = recalled;
  {% endif %}
        }
        workgroupBarrier();
  {% if reads %}
        if (leads) {
            let at = part * WORKGROUP + lane % COLUMNS;
            finish(chunk, done + part, column, token, parts[at]{% for i in range(1, LANES) %} + parts[at + {{ i }}u * COLUMNS]{% endfor %});
        }
  {% endif %}
    }
{{ end() }}
}
{% else %}
fn run(group: u32, lane: u32) {
    let item = group * WORKGROUP + lane;
    let index = item / (params.dv / 4u);
    if (index >= (params.tokens + params.chunk - 1u) / params.chunk * params.batch * params.heads) { return; }
    let chunk = chunk_of(index);
    let part = 0u;
    let column = 4u * (item % (params.dv / 4u));
  {% for i in range(QUADS) %}
    var s{{ i }} = Block();
  {% endfor %}
{{ begin() }}
    for (var turn = 0u; turn < chunk.length; turn++) {
        let token = fetch(chunk, turn, column);
        let g = token.g;
        let value = written_by(token);
        let at = in_keys(chunk, turn);
{{ advance("load_%s(at + 4u * %du)") }}
  {% if reads %}
        finish(chunk, turn, column, token, recalled);
  {% endif %}
    }
{{ end() }}
}
{% endif %}

// @kernel scan_carries
// Turns what each chunk adds into the state at each boundary. An invocation takes four elements through all chunks.
fn run(group: u32, lane: u32) {
    let at = 4u * (group * WORKGROUP + lane);
    let all = params.lines * params.size;
    if (at >= all) { return; }
    var carried = {{ "load_state(at)" if state else "vec4(0.0)" }};
    store_states({{ "params.chunks * all + at" if REVERSE else "at" }}, carried);
    for (var turn = 0u; turn < params.chunks; turn++) {
        let chunk = {{ "params.chunks - 1u - turn" if REVERSE else "turn" }};
        let place = {{ "chunk" if REVERSE else "(chunk + 1u)" }} * all + at;
        carried = exp(load_totals(chunk * params.lines + at / params.size)) * carried + load_states(place);
        store_states(place, carried);
    }
}

// @kernel scan_gate_gradients
// The gradient of g is <H, S> before the token. That is given for a chunk's first, and an invocation carries it on by
// what each token reads and writes. Where nothing is left of the state it is exactly zero, so no rounding passes there.
fn run(group: u32, lane: u32) {
    let index = group * WORKGROUP + lane;
    if (index >= params.count) { return; }
    let sequence = index / params.heads % params.batch;
    let begin = index / params.heads / params.batch * params.chunk;
    var carried = load_overlaps(index);
    for (var t = begin; t < min(begin + params.chunk, params.tokens); t++) {
        let at = (sequence * params.tokens + t) * params.heads + index % params.heads;
        let of_w = load_sums(at);
        let of_d = load_sums(params.batch * params.tokens * params.heads + at);
        let change = load_gates(3u * at + 1u) * of_w - load_answers(at);
        if (exp(load_gates(3u * at)) == 0.0) { carried = 0.0; }
        store_result(3u * at, carried);
        store_result(3u * at + 1u, of_w);
        store_result(3u * at + 2u, of_d);
        carried += change;
    }
}
