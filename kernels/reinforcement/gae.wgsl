// Generalised advantage estimation. An invocation owns an environment, and walks back through its steps. Only the
// running advantage depends on the step before, so a run of steps is loaded first, to have those loads in flight together.
{% set RUN = 4 %}

struct Step { value: f32, delta: f32, ends: bool }

fn step_at(at: u32) -> Step {
    let value = load_values(at);
    let following = load_next_values(at);
    let stopped = f32(load_terminated(at)) != 0.0;
    let cut = {{ "f32(load_truncated(at)) != 0.0" if truncated else "false" }};
    return Step(value, f32(load_rewards(at)) + select(params.gamma * following, 0.0, stopped) - value, stopped || cut);
}

fn run(group: u32, lane: u32) {
    let environment = group * WORKGROUP + lane;
    if (environment >= params.count) { return; }
    var advantage = 0.0;
    for (var done = 0u; done < params.steps; done += {{ RUN }}u) {
        let left = params.steps - done;
{% for i in range(RUN) %}
        let at{{ i }} = (left - min({{ i + 1 }}u, left)) * params.count + environment;
        let step{{ i }} = step_at(at{{ i }});
{% endfor %}
{% for i in range(RUN) %}
        advantage = step{{ i }}.delta + select(params.gamma * params.lam * advantage, 0.0, step{{ i }}.ends);
        if (left > {{ i }}u) {
            store_advantages(at{{ i }}, advantage);
            store_returns(at{{ i }}, advantage + step{{ i }}.value);
        }
{% endfor %}
    }
}
