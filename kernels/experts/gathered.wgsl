// V neighbours in a row of the sorted routes: its token's, times the route's weight if there is one. Padding is zero.
fn gathered(row: u32, column: u32) -> Vec {
    let wanted = u32(load_routes(row));
    let route = min(wanted, params.num_routes - 1u);
    return select(Vec(0.0), load_input(route / params.k * params.columns + column){{ " * load_weights(route)" if weights else "" }}, route == wanted);
}
