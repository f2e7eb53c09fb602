// Each token's K experts with their weights, and the gradient of those.

// @kernel moe_route
// A workgroup owns a token. An expert's rank is the number that beat it, so one barrier serves for all K.
{% from "common/order.wgsl" import order_key %}
{{ order_key(logits, "i32", false) }}
var<workgroup> ranked: array<u32, {{ K }}>;

fn run(group: u32, lane: u32) {
    let start = group * params.num_experts;
    for (var expert = lane; expert < params.num_experts; expert += WORKGROUP) {
        let own = order_key(load_logits(start + expert));
        var rank = 0u;
        for (var other = 0u; other < params.num_experts; other++) {
            let key = order_key(load_logits(start + other));
            rank += u32(key > own) + (u32(key == own) & u32(other < expert));
        }
        if (rank < {{ K }}u) { ranked[rank] = expert; }
    }
    workgroupBarrier();
    let peak = load_logits(start + ranked[0]);
    for (var rank = lane; rank < {{ K }}u; rank += WORKGROUP) {
        var mass = 0.0;
        for (var i = 0u; i < {{ "%du" % K if NORMALIZE else "params.num_experts" }}; i++) {
            mass += exp(load_logits(start + {{ "ranked[i]" if NORMALIZE else "i" }}) - peak);
        }
        store_weights(group * {{ K }}u + rank, exp(load_logits(start + ranked[rank]) - peak) / mass);
        store_experts(group * {{ K }}u + rank, i32(ranked[rank]));
    }
}

// @kernel moe_route_backward
// An invocation owns a logit. Without NORMALIZE, its probability follows from that of the token's first expert.
fn run(group: u32, lane: u32) {
    let i = group * WORKGROUP + lane;
    if (i >= params.count) { return; }
    let expert = i % params.num_experts;
    let first = i / params.num_experts * params.k;
    var mean = 0.0;
    var own = 0.0;
    var probability = 0.0;
    for (var route = first; route < first + params.k; route++) {
        let weight = load_weights(route);
        let term = weight * load_grad(route);
        mean += term;
        if (u32(load_experts(route)) == expert) { own = term; probability = weight; }
    }
{% if not NORMALIZE %}
    let best = min(u32(load_experts(first)), params.num_experts - 1u);
    probability = load_weights(first) * exp(load_logits(i) - load_logits(i - expert + best));
{% endif %}
    store_result(i, own - probability * mean);
}
