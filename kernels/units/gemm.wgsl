// alpha A B + bias + addend on matrix units. The last two are fetched ahead of the sums that they join, since a tile's
// stores would otherwise wait for each load in turn.
{% set EXTRA = true %}

fn extra_four(slice: u32, row: u32, column: u32) -> vec4<f32> {
    var extra = vec4<f32>();
{% for i in range(4 // VC) if bias or addend %}
    if (row < params.m && column + {{ i }}u < params.n) {
        extra{{ "[%d]" % i if VC == 1 else "" }} = {{ "load_bias(column + %du)" % i if bias else "" }}{{ " + " if bias and addend else "" }}{{ "load_addend((slice * params.m + row) * params.n + column + %du)" % i if addend else "" }};
    }
{% endfor %}
    return extra;
}

fn finish(slice: u32, row: u32, column: u32, sum: result_t) { store_result((slice * params.m + row) * params.n + column, sum); }
{% include "matrix/edge.wgsl" %}
{% include "units/tiles.wgsl" %}
