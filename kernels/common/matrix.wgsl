// The fragments of the adapter's matrix units: Left is matrix.m x matrix.k, Right matrix.k x matrix.n, and Sum their product.
alias Left = subgroup_matrix_left<f16, {{ matrix.k }}, {{ matrix.m }}>;
alias Right = subgroup_matrix_right<f16, {{ matrix.n }}, {{ matrix.k }}>;
alias Sum = subgroup_matrix_result<f32, {{ matrix.n }}, {{ matrix.m }}>;
