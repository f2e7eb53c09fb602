// Finds a product's work from `offsets`, where each group's rows end. The rows after the last group count as one more,
// whose results are zero. Ends that fall, or pass `params.rows`, never lead outside a tensor.

fn start_of(group: u32) -> u32 {
    if (group == 0u) { return 0u; }
    if (group > params.num_groups) { return params.rows; }
    return min(u32(load_offsets(group - 1u)), params.rows);
}

// The last group that starts at or before `place`, if group g starts at `start_of(g) / height + g * gap`.
fn group_at(place: u32, height: u32, gap: u32) -> u32 {
    var found = 0u;
    for (var step = 1u << firstLeadingBit(params.num_groups); step > 0u; step >>= 1u) {
        let next = found + step;
        if (next <= params.num_groups && start_of(next) / height + next * gap <= place) { found = next; }
    }
    return found;
}
