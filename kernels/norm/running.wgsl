// The running statistics of batch and instance normalisation, both in one launch.

fn apply() {
    running_mean = (1.0 - params.momentum) * running_mean + params.momentum * means;
    running_var = (1.0 - params.momentum) * running_var + params.momentum * params.correction * variances;
}
