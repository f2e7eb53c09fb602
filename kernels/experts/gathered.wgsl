// V neighbours in a row of the sorted routes: its token's, times the route's weight if there is one. Padding is zero.
fn gathered(row: u32, column: u32) -> Vec {
    let route = load_routes(row);
    if (route == -1 || !check_index(route, params.num_routes)) { return Vec(); }
    return load_input(u32(route) / params.k * params.columns + column){{ " * load_weights(u32(route))" if weights else "" }};
}
