"""DPO beside TRL's trainer, on a `datasets.Dataset`."""

import pytest
from checkpoints import peer_model, write_tokenizer
from training_data import assistant, user

import opwright as ow
from opwright import models

pytestmark = pytest.mark.peer
TEXTS = [("the", " quick fox", " é"), ("a fox", " asks", " the the fox"), ("é", " fox", " quick")]
FORMS = {
    "plain": [{"prompt": prompt, "chosen": good, "rejected": bad} for prompt, good, bad in TEXTS],
    "chats": [{"chosen": [user(q), assistant(good)], "rejected": [user(q), assistant(bad)]} for q, good, bad in TEXTS],
}


@pytest.mark.parametrize(("form", "lora"), [("chats", 4), ("plain", None)])
def test_the_losses_follow_trl(tmp_path, monkeypatch, form, lora):
    import datasets
    import peft
    import torch
    import trl
    from transformers import AutoModelForCausalLM, AutoTokenizer

    monkeypatch.chdir(tmp_path)
    peer_model("llama", rope_scaling=None).save_pretrained("base")
    write_tokenizer(tmp_path / "base")
    data = datasets.Dataset.from_list(FORMS[form])
    options = {"lora": lora, "beta": 0.3, "lr": 1e-3, "steps": 6, "batch_size": 3, "precision": "float32"}
    history = ow.finetune("base", data, **options).history

    peer, reference = (AutoModelForCausalLM.from_pretrained("base", dtype=torch.float32) for _ in range(2))
    if lora:
        start = models.from_pretrained("base")
        ow.manual_seed(0)
        start.add_adapter(lora, 2 * lora)
        start.save_adapter("start")
        peer, reference = peft.PeftModel.from_pretrained(peer, "start", is_trainable=True), None
    tokenizer = AutoTokenizer.from_pretrained("base")
    tokenizer.pad_token = tokenizer.eos_token
    settings = {"use_cpu": True, "bf16": False, "report_to": "none"}
    config = trl.DPOConfig(
        "peer", beta=0.3, max_steps=6, per_device_train_batch_size=3, logging_steps=1, save_strategy="no", **settings
    )
    optimizer = torch.optim.AdamW([p for p in peer.parameters() if p.requires_grad], lr=1, weight_decay=0)
    rates = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: history[min(step, 5)]["lr"])
    trainer = trl.DPOTrainer(
        peer, reference, config, train_dataset=data, processing_class=tokenizer, optimizers=(optimizer, rates)
    )
    trainer.train()
    for ours, theirs in zip(history, trainer.state.log_history[:6], strict=True):
        assert (ours["loss"], ours["margin"]) == pytest.approx((theirs["loss"], theirs["rewards/margins"]), abs=1e-3)
    assert ours["accuracy"] == pytest.approx(theirs["rewards/accuracies"])
    assert ours["loss"] < 0.6
