"""nn.MoE against transformers' blocks, with PEFT's adapters on their experts."""

import numpy as np
import pytest

import opwright as ow
from opwright import nn

pytestmark = pytest.mark.peer
WIDTH, HIDDEN, SHARED, EXPERTS, K, RANK = 12, 10, 6, 5, 2, 3


def qwen():
    from transformers.models.qwen3_next.modeling_qwen3_next import Qwen3NextConfig, Qwen3NextSparseMoeBlock

    sizes = {"moe_intermediate_size": HIDDEN, "shared_expert_intermediate_size": SHARED, "num_experts": EXPERTS}
    config = Qwen3NextConfig(hidden_size=WIDTH, num_experts_per_tok=K, norm_topk_prob=False, **sizes)
    ours = nn.MoE(nn.Experts(EXPERTS, WIDTH, HIDDEN), K, normalize=False, shared_hidden=SHARED, shared_gate=True)
    return ours, Qwen3NextSparseMoeBlock(config)


def gpt_oss():
    from transformers.models.gpt_oss.modeling_gpt_oss import GptOssConfig, GptOssMLP

    sizes = {"intermediate_size": HIDDEN, "num_local_experts": EXPERTS, "num_experts_per_tok": K}
    config = GptOssConfig(hidden_size=WIDTH, swiglu_limit=1.5, **sizes)
    experts = nn.Experts(EXPERTS, WIDTH, HIDDEN, activation="clamped", limit=1.5, bias=True, layout="transposed")
    return nn.MoE(experts, K, router_bias=True), GptOssMLP(config)


def our_name(name):
    return name.removeprefix("base_model.model.").replace(".default", "").replace("router.", "gate.")


@pytest.mark.parametrize("make", [qwen, gpt_oss])
def test_a_step_on_adapted_experts(make):
    import peft
    import torch

    torch.manual_seed(0)
    ours, theirs = make()
    for parameter in theirs.parameters():
        parameter.data.normal_(0, 0.4)
    ours.load_state_dict({our_name(name): value.numpy() for name, value in theirs.state_dict().items()})
    targets = ["experts.gate_up_proj", "experts.down_proj"]
    settings = peft.LoraConfig(
        r=RANK, lora_alpha=7, target_modules=[], target_parameters=targets, init_lora_weights=False
    )
    theirs = peft.get_peft_model(theirs, settings)
    adapter = {our_name(name): value for name, value in theirs.named_parameters() if value.requires_grad}
    ours.experts = nn.LoRAExperts(ours.experts, RANK, 7)
    assert not ours.load_state_dict({n: v.detach().numpy() for n, v in adapter.items()}, strict=False).unexpected_keys

    x = torch.randn(2, 13, WIDTH, requires_grad=True)
    own_x, result = ow.tensor(x.detach().numpy(), requires_grad=True), theirs(x)
    found, wanted = ours(own_x), result[0] if isinstance(result, tuple) else result
    for y in (found, wanted):
        (y * y).sum().backward()
    ow.optim.SGD(ours.experts.parameters(), lr=0.01).step()
    torch.optim.SGD(adapter.values(), lr=0.01).step()
    state = ours.state_dict()
    for one, other in [(found, wanted), (own_x.grad, x.grad), *((state[name], adapter[name]) for name in adapter)]:
        np.testing.assert_allclose(one.numpy(), other.detach().numpy(), rtol=1e-4, atol=1e-4)


def test_the_load_balancing_loss_of_several_layers():
    import torch
    from transformers.models.qwen3_next.modeling_qwen3_next import load_balancing_loss_func

    torch.manual_seed(0)
    logits, mask = torch.randn(3, 2, 13, EXPERTS), torch.rand(2, 13) < 0.7
    wanted = load_balancing_loss_func(tuple(logits.flatten(1, 2)), EXPERTS, K, mask)
    found = ow.ops.load_balancing_loss(ow.tensor(logits.numpy()), K, ow.tensor(mask.numpy()))
    assert found.item() == pytest.approx(wanted.item(), rel=1e-5)
