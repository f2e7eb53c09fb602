// The first `keep` keys, in stable order, of each block of `span` keys in a row, and their places.
{% from "common/order.wgsl" import order_key %}
{{ order_key(keys, "i32" if V == 1 else "vec4<i32>", DESCENDING) }}

// @kernel best_in_workgroup
// A workgroup holds a block. Each of its TEAMS teams of invocations finds its best load. The block's best keys are no worse
// than the `keep`th of those, and few others are, so only those few are ranked. A pair is a key, then a place.
{% set SIZE = THREADS // TEAMS %}
const LAST = 2147483647;
var<workgroup> bests: array<vec2<i32>, WORKGROUP>;
var<workgroup> bar: vec2<i32>;
var<workgroup> entered: atomic<u32>;
var<workgroup> entrants: array<vec2<i32>, {{ KEPT * SIZE * ITEMS * V }}>;

fn precedes(a: vec2<i32>, b: vec2<i32>) -> bool { return a.x < b.x || (a.x == b.x && a.y < b.y); }
fn first_of(a: vec2<i32>, b: vec2<i32>) -> vec2<i32> { return select(a, b, precedes(b, a)); }

fn enter(pair: vec2<i32>, limit: vec2<i32>) {
    if (!precedes(limit, pair)) { entrants[atomicAdd(&entered, 1u)] = pair; }
}

fn run(group: u32, lane: u32) {
    let row = group / params.blocks;
    let begin = group % params.blocks * params.span;
    let start = row * params.length + begin;
    let size = min(params.span, params.length - begin);
{% for i in range(ITEMS) %}
    let place{{ i }} = (lane + {{ i * THREADS }}u) * {{ V }}u;
    let key{{ i }} = order_key(load_keys(start + min(place{{ i }}, size - {{ V }}u)));
{% endfor %}
    var own = vec2(LAST, i32(place0) + {{ V - 1 }});
{% for i in range(ITEMS) %}
    let least{{ i }} = {{ "min(min(K.x, K.y), min(K.z, K.w))".replace("K", "key%d" % i) if V == 4 else "key%d" % i }};
    own = select(own, vec2(least{{ i }}, i32(place{{ i }}) + {{ V - 1 }}), place{{ i }} < size && least{{ i }} < own.x);
{% endfor %}
    bests[lane] = own;
    if (lane == 0u) { atomicStore(&entered, 0u); }
    workgroupBarrier();
{% if SIZE > 1 %}
    if (lane < {{ TEAMS }}u) {
  {% for i in range(1, SIZE) %}
        own = first_of(own, bests[lane + {{ i * TEAMS }}u]);
  {% endfor %}
        bests[lane] = own;
    }
    workgroupBarrier();
{% endif %}
    if (lane < {{ TEAMS }}u) {
        var rank = 1u;
        for (var other = 0u; other < {{ TEAMS }}u; other += 8u) {
{% for i in range(8) %}
            rank += u32(precedes(bests[other + {{ i }}u], own));
{% endfor %}
        }
        if (rank == params.keep) { bar = own; }
    }
    workgroupBarrier();
    let limit = bar;
{% for i in range(ITEMS) %}
    if (least{{ i }} <= limit.x && place{{ i }} < size) {
  {% for n in range(V) %}
        enter(vec2(key{{ i }}{{ "[%d]" % n if V > 1 else "" }}, i32(place{{ i }}) + {{ n }}), limit);
  {% endfor %}
    }
{% endfor %}
    workgroupBarrier();
    let count = atomicLoad(&entered);
    for (var i = lane; i < count; i += WORKGROUP) {
        let pair = entrants[i];
        let value = load_single_keys(start + u32(pair.y));
        var rank = 0u;
        for (var other = 0u; other < count && rank < params.keep; other++) { rank += u32(precedes(entrants[other], pair)); }
        if (rank < params.keep) {
            let at = row * params.left + group % params.blocks * params.keep + rank;
            store_sorted_keys(at, value);
            store_sorted_places(at, i32(begin) + pair.y);
        }
    }
}

// @kernel best_of_blocks
// An invocation owns a block, and inserts each key into a sorted list of KEPT that stays in registers.
var<private> best: array<i32, {{ KEPT }}>;
var<private> places: array<i32, {{ KEPT }}>;

// It goes behind its equals. An unused place in the list holds -1, and anything goes before that.
fn insert(key: i32, place: u32) {
{% for i in range(KEPT) %}
    let before{{ i }} = key < best[{{ i }}] || places[{{ i }}] < 0;
{% endfor %}
{% for i in range(KEPT) | reverse %}
  {% for list, own in (("best", "key"), ("places", "i32(place)")) %}
    {{ list }}[{{ i }}] = select({{ list }}[{{ i }}], {{ "select(%s, %s[%d], before%d)" % (own, list, i - 1, i - 1) if i else own }}, before{{ i }});
  {% endfor %}
{% endfor %}
}

fn run(group: u32, lane: u32) {
    let item = group * WORKGROUP + lane;
    if (item >= params.count) { return; }
    let row = item / params.blocks;
    let begin = item % params.blocks * params.span;
    let end = min(begin + params.span, params.length);
{% for i in range(KEPT) %}
    places[{{ i }}] = -1;
{% endfor %}
    for (var i = begin; i < end; i += {{ 2 * V }}u) {
        let more = i + {{ V }}u < end;
        let first = order_key(load_keys(row * params.length + i));
        let second = order_key(load_keys(row * params.length + select(i, i + {{ V }}u, more)));
{% for n in range(V) %}
        insert(first{{ "[%d]" % n if V > 1 else "" }}, i + {{ n }}u);
{% endfor %}
        if (more) {
{% for n in range(V) %}
            insert(second{{ "[%d]" % n if V > 1 else "" }}, i + {{ V + n }}u);
{% endfor %}
        }
    }
    let at = row * params.left + item % params.blocks * params.keep;
{% for i in range(KEPT) %}
    if ({{ i }}u < min(params.keep, end - begin)) {
        store_sorted_keys(at + {{ i }}u, load_single_keys(row * params.length + u32(places[{{ i }}])));
        store_sorted_places(at + {{ i }}u, places[{{ i }}]);
    }
{% endfor %}
}
