// The binding `ends` holds the running sums of some runs' lengths. This finds the run that a place falls in, among
// `length` runs from `start` on. A place past the end gives the last run.
fn run_at(place: i32, start: u32, length: u32) -> i32 {
    var low = 0u;
    var high = length - 1u;
    while (low < high) {
        let middle = (low + high) / 2u;
        if (load_ends(start + middle) <= place) { low = middle + 1u; } else { high = middle; }
    }
    return i32(low);
}
