import sys

import numpy as np
import pytest
from support import ROOT, TINY_LLAMA, assert_close, leaf, run, token_batch

import opwright as ow
from opwright import models, nn, optim

pytestmark = pytest.mark.peer


def twins(folder, **settings):
    """Our model, and transformers' as it loads from what ours saved."""
    from transformers import AutoModelForCausalLM

    ow.manual_seed(0)
    model = models.from_config(TINY_LLAMA | settings)
    model.save_pretrained(folder)
    peer, report = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    assert not report["missing_keys"]
    assert not report["unexpected_keys"]
    return model, peer


@pytest.mark.parametrize("wrap", [lambda fn: fn, ow.capture], ids=["eager", "captured"])
@pytest.mark.parametrize(
    "settings",
    [
        {"tie_word_embeddings": True},
        {"attention_bias": True, "mlp_bias": True, "head_dim": 12, "rope_theta": 500.0, "pad_token_id": 3},
    ],
    ids=["tied", "biased"],
)
def test_twenty_steps_of_a_tiny_llama(tmp_path, wrap, settings):
    import torch

    model, peer = twins(tmp_path, **settings)
    optimizer, peer_optimizer = optim.AdamW(model.parameters(), lr=3e-3), torch.optim.AdamW(peer.parameters(), lr=3e-3)

    @wrap
    def step(ids, targets):
        optimizer.zero_grad()
        loss = model.loss(ids, targets)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss

    ours, theirs = [], []
    for number in range(20):
        ids, targets = token_batch(number % 4)
        targets[0, :3] = -100
        ours.append(step(ow.tensor(ids), ow.tensor(targets)).item())
        peer_optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(
            peer(torch.tensor(ids)).logits.flatten(0, 1), torch.tensor(targets).flatten()
        )
        loss.backward()
        torch.nn.utils.clip_grad_norm_(peer.parameters(), 1.0)
        peer_optimizer.step()
        theirs.append(loss.item())
    assert np.abs(np.subtract(ours, theirs)).max() < 1e-3
    assert ours[-1] < ours[0] - 1


def test_a_transformers_config_and_state_dict_give_the_same_logits_and_text():
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    peer = LlamaForCausalLM(
        LlamaConfig(**TINY_LLAMA, rope_theta=100.0, hidden_act="gelu_pytorch_tanh", eos_token_id=None)
    )
    model = models.from_config(peer.config.to_dict())
    model.load_state_dict({name: tensor.numpy() for name, tensor in peer.state_dict().items()})
    ids = token_batch(0)[0]
    assert_close(model(ow.tensor(ids)), peer(torch.tensor(ids)).logits.detach(), 1e-4)
    assert (
        model.generate(ow.tensor(ids), 6).tolist()
        == peer.generate(torch.tensor(ids), max_new_tokens=6, do_sample=False).tolist()
    )


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("LinearLR", (0.1, 0.8, 4)), ("CosineAnnealingLR", (5, 0.01)), ("LambdaLR", (lambda n: 0.9**n,))],
)
def test_schedules(name, arguments):
    import torch

    def rates(library, parameter):
        optimizer = library.AdamW([parameter], lr=0.5)
        warm_up = library.lr_scheduler.LinearLR(optimizer, 0.5, 1.0, 3)  # chained with the one under test
        schedule = getattr(library.lr_scheduler, name)(optimizer, *arguments)
        return [
            (optimizer.param_groups[0]["lr"], optimizer.step(), warm_up.step(), schedule.step())[0] for _ in range(13)
        ]

    assert_close(rates(optim, leaf([1])), rates(torch.optim, torch.ones(1, requires_grad=True)))


def test_the_benchmarks_run_and_their_checks_pass():
    done = run(sys.executable, "-m", "benchmarks", "--quick", cwd=ROOT)
    assert done.returncode == 0, done.stderr
    assert all(
        text in done.stdout
        for text in (
            "GEMM, odd sizes",
            "ResNet-50, batch_norm",
            "attention 8 x",
            "conv2d",
            "ResNet-18 step",
            "delta rule",
            "8B LoRA step, 2 x 16 tokens, against PEFT in bfloat16",
            "135M step, captured",
        )
    )
