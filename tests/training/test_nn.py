import copy
import re

import numpy as np
import pytest
from support import ROOT, TINY_LLAMA, assert_close, leaf, normal, token_batch

import opwright as ow
from opwright import models, nn, ops, optim


def test_parameters_are_found_once_in_order():
    first = nn.Linear(2, 3)
    net = nn.Sequential(first, nn.RMSNorm(3), nn.Linear(3, 2, bias=False), first)
    assert [name for name, _ in net.named_parameters()] == ["0.weight", "0.bias", "1.weight", "2.weight"]
    assert (len(net), net[-1], net(ops.ones(5, 2)).shape) == (4, first, (5, 3))
    assert not any(module.training for module in net.eval().modules())


def test_a_plain_tensor_cannot_silently_replace_a_parameter():
    with pytest.raises(TypeError, match="is a parameter"):
        nn.Linear(1, 1).weight = ops.ones(1, 1)


def test_a_state_dict_loads_whole_or_not_at_all():
    source, target = nn.Linear(3, 2), nn.Linear(3, 2)
    source.register_buffer("count", ops.ones(()))
    before = target.weight.numpy()
    with pytest.raises(ValueError, match=r"unexpected count; bias is \(3,\), not \(2,\)"):
        target.load_state_dict({**source.state_dict(), "bias": np.zeros(3)})
    assert_close(target.weight, before)
    assert target.load_state_dict(source.state_dict(), strict=False).unexpected_keys == ["count"]
    assert_close(target.weight, source.weight)


def test_a_deep_copy_is_independent_and_keeps_its_ties():
    model = models.from_config({**TINY_LLAMA, "tie_word_embeddings": True})
    twin = copy.deepcopy(model)
    model.state_dict()["lm_head.weight"].zero_()
    assert twin.lm_head.weight is twin.model.embed_tokens.weight
    assert twin.lm_head.weight.requires_grad
    assert twin.lm_head.weight.numpy().any()


def test_clipping_scales_to_the_limit_and_returns_the_norm():
    parameters = [leaf(normal(size)) for size in range(1, 10)]
    for parameter in parameters:
        parameter.grad = parameter.detach().clone()
    norm = np.sqrt(sum((p.numpy() ** 2).sum() for p in parameters))
    assert_close(nn.utils.clip_grad_norm_(parameters, 100.0), norm)
    assert_close(nn.utils.clip_grad_norm_(parameters, 0.5), norm)
    assert_close(parameters[-1].grad, normal(9) * 0.5 / norm)


def test_adamw_follows_its_formula_with_groups_and_skipped_parameters():
    a, b, c = leaf([1, -2]), leaf([3]), leaf([5])
    optimizer = optim.AdamW([{"params": [a, b]}, {"params": c, "lr": 0.5}], lr=0.1, weight_decay=0.2)
    a.grad = ow.tensor([0.3, -7.0])
    optimizer.step()
    b.grad, c.grad = ow.tensor([2.0]), ow.tensor([-1.0])
    optimizer.step()
    # With a constant gradient, each step is the decay and then the rate against the gradient's sign.
    assert_close(a, (np.array([1, -2]) * 0.98 - [0.1, -0.1]) * 0.98 - [0.1, -0.1])
    assert_close(ops.cat([b, c]), [3 * 0.98 - 0.1, 5 * 0.9 + 0.5])


def test_a_restored_optimizer_continues_the_same_way():
    def advance(weight, optimizer, seed):
        weight.grad = ow.tensor(normal(5, seed=seed))
        optimizer.step()

    weight = leaf(normal(5))
    optimizer = optim.AdamW([weight], lr=0.1)
    advance(weight, optimizer, 1)
    twin = leaf(weight.numpy())
    restored = optim.AdamW([twin])
    restored.load_state_dict(optimizer.state_dict())
    advance(weight, optimizer, 2)
    advance(twin, restored, 2)
    assert twin.tolist() == weight.tolist()


@pytest.mark.parametrize(
    "setting", [{"lr": -1}, {"betas": (0.9, 1.0)}, {"maximize": True}, {"eps": "small"}, {"max_grad_norm": -1}]
)
def test_bad_settings_are_refused_by_name(setting):
    with pytest.raises(ow.OpwrightError, match=next(iter(setting))):
        optim.AdamW([leaf([1])], **setting)


def test_warm_up_then_cosine():
    schedule = optim.lr_scheduler.WarmupCosineLR(optim.AdamW([leaf([1])], lr=2.0), 2, 6, final_factor=0.1)
    rates = [(schedule.get_last_lr()[0], schedule.step())[0] for _ in range(8)]
    assert_close([rates[i] for i in (0, 1, 2, 4, 6, 7)], [1, 2, 2, 1.1, 0.2, 0.2])


def test_the_loss_is_the_cross_entropy_of_the_logits():
    model, (ids, targets) = models.from_config(TINY_LLAMA), token_batch(0)
    targets[0, :5] = -100
    logits = model(ow.tensor(ids))
    assert logits.shape == (2, 12, 48)
    assert_close(
        model.loss(ow.tensor(ids), ow.tensor(targets)),
        ops.cross_entropy(logits.view(24, 48), ow.tensor(targets).view(24)),
    )


def test_greedy_generation_takes_each_argmax():
    model, prompt = models.from_config(TINY_LLAMA), token_batch(0, (2, 9))[0]
    tokens = model.generate(ow.tensor(prompt), max_new_tokens=4).numpy()
    np.testing.assert_array_equal(tokens[:, :9], prompt)
    np.testing.assert_array_equal(tokens[:, 9:], model(ow.tensor(tokens)).numpy().argmax(-1)[:, 8:-1])


@pytest.mark.parametrize(
    "setting",
    [
        {"model_type": "bert"},
        {"rope_scaling": {"rope_type": "dynamic", "factor": 2.0}},
        {"partial_rotary_factor": 0.5},
        {"hidden_act": "relu"},
        {"num_key_value_heads": 3},
        {"vocab_size": None},
        {"hidden_size": "32"},
    ],
)
def test_a_config_that_is_not_implemented_is_refused_by_name(setting):
    with pytest.raises(ow.OpwrightError, match=next(iter(setting))):
        models.from_config(TINY_LLAMA | setting)


def test_the_readme_example_prints_what_it_says(capsys):
    program = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)[1]
    ow.manual_seed(0)
    exec(program, {})
    assert capsys.readouterr().out.strip() == program.rpartition("# ")[2].strip()
