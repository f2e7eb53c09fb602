"""`opwright finetune`, `sample` and `merge` with real tokenizers, beside transformers with PEFT; and under MPI."""

import io
import json
import os
import runpy
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from checkpoints import peer_model, write_tokenizer
from support import ROOT, assert_close, metrics, run, wait_for_steps
from training_data import assistant, rows_of, user, write_records
from training_data import examples as examples_of

import opwright as ow
from opwright import models
from opwright.models.tokenizer import load_tokenizer
from opwright.training import ranks

pytestmark = pytest.mark.peer
MPIEXEC = Path(sys.executable).with_name("mpiexec")


def chat(number):
    turns = [("user", f"fox {number}?"), ("assistant", "the quick é" + " fox" * (number % 3))]
    return {"messages": [{"role": role, "content": content} for role, content in turns]}


@pytest.fixture
def work(tmp_path, monkeypatch):
    """A working folder with a base model in bfloat16, and data."""
    import torch

    monkeypatch.chdir(tmp_path)
    peer_model("llama", rope_scaling=None).to(torch.bfloat16).save_pretrained("base")
    write_tokenizer(tmp_path / "base")
    Path("data.jsonl").write_text("".join(json.dumps(chat(n)) + "\n" for n in range(20)))
    return tmp_path


def examples(path="data.jsonl", length=64):
    tokenizer = load_tokenizer(models.from_pretrained("base"))
    return examples_of(path, tokenizer, length), tokenizer


@pytest.mark.parametrize("lora", [True, False], ids=["lora", "full"])
def test_the_losses_follow_transformers(work, command, lora):
    import peft
    import torch
    from transformers import AutoModelForCausalLM

    options = ["--lora", 4, "--checkpoint-activations"] * lora + ["--batch-size", 2, "--accumulate", 2, "--lr", 3e-3]
    status, output = command("finetune", "base", "--data", "data.jsonl", "--steps", 12, "--out", "out", *options)
    assert status == 0, output

    def load(folder):
        return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)

    peer = load("base")
    if lora:
        start = models.from_pretrained("base")
        ow.manual_seed(0)
        start.add_adapter(4, 8)
        start.save_adapter("start")
        peer = peft.PeftModel.from_pretrained(peer, "start", is_trainable=True)
    optimizer, data = (
        torch.optim.AdamW([p for p in peer.parameters() if p.requires_grad], weight_decay=0),
        examples()[0],
    )
    for row in metrics("out"):
        ids, targets = (torch.tensor(part).long() for part in data.batch(4, 0, row["step"]))
        optimizer.param_groups[0]["lr"] = row["lr"]
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(peer(ids).logits.flatten(0, 1), targets.flatten())
        loss.backward()
        torch.nn.utils.clip_grad_norm_(peer.parameters(), 1.0)
        optimizer.step()
        assert abs(loss.item() - row["loss"]) < 1e-3
    assert row["step"] == 12
    assert row["held_out_loss"] < metrics("out")[0]["loss"] - 0.5
    result = peft.PeftModel.from_pretrained(load("base"), "out") if lora else load("out")
    assert_close(result(ids).logits.detach(), peer(ids).logits.detach(), 2e-3)
    if lora:
        assert command("merge", "out", "--out", "merged")[0] == 0
        assert_close(load("merged")(ids).logits.detach(), peer(ids).logits.detach(), 2e-3)


def test_a_model_learns_an_answer_and_gives_it_in_a_chat(work, command, monkeypatch):
    Path("one.json").write_text(json.dumps([chat(1)], indent=2))
    assert command("finetune", "base", "--data", "one.json", "--steps", 40, "--lr", 1e-2, "--out", "out")[0] == 0
    assert command("sample", "out", "--chat", "--prompt", "fox 1?") == (0, "the quick é fox\n")
    assert command("sample", "out", "--chat", "--prompt", "fox 1?", "--stop", "ck é") == (0, "the qui\n")
    monkeypatch.setattr(sys, "stdin", io.StringIO("fox 1?\n\nand?"))
    status, output = command("sample", "out", "--chat", "--max-new-tokens", 9)
    assert (status, output.splitlines()[0]) == (0, "the quick é fox")


def test_only_the_answers_are_learnt_and_the_tokens_are_transformers(work):
    from transformers import AutoTokenizer

    turns = [("system", "the"), ("user", "a fox"), ("assistant", "a fox"), ("user", "é"), ("assistant", "user")]
    messages = [{"role": role, "content": content} for role, content in turns]
    Path("chat.jsonl").write_text(json.dumps({"messages": messages}))
    ids, targets = examples("chat.jsonl", 256)[0].batch(1, 0, 1)
    peer = AutoTokenizer.from_pretrained("base")
    tokens = peer.apply_chat_template(messages)["input_ids"]
    assert ids[0, : len(tokens) - 1].tolist() == tokens[:-1]
    assert peer.decode(targets[targets >= 0]) == "a fox<end>\nuser<end>\n"


def test_texts_and_completions_get_the_special_tokens(work):
    Path("mixed.jsonl").write_text('{"text": "the fox"}\n{"text": "a fox"}\n{"prompt": "the", "completion": " fox"}')
    data, tokenizer = examples("mixed.jsonl")
    ids, targets = data.batch(2, 0, 1)
    the, fox, a = (tokens for tokens in tokenizer.encode(["the", " fox", "a"]))
    assert sorted(row[row >= 0].tolist() for row in targets) == sorted([[*the, *fox, 1, *a, *fox, 1], [*fox, 1]])
    assert ids[:, 0].tolist() == [0, 0]


def sentence_pieces(folder):
    """A tokenizer that puts a space before every text, as Llama 2's does."""
    import tokenizers

    steps = tokenizers.normalizers, tokenizers.decoders
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.normalizer = steps[0].Sequence([steps[0].Prepend("▁"), steps[0].Replace(" ", "▁")])
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Split("▁", "merged_with_next")
    tokenizer.decoder = steps[1].Sequence([steps[1].Replace("▁", " "), steps[1].Fuse(), steps[1].Strip(" ", 1, 0)])
    trainer = tokenizers.trainers.BpeTrainer(special_tokens=["<s>", "<end>"], initial_alphabet=[*"\n,é0123456789"])
    tokenizer.train_from_iterator(["the quick brown fox asks"] * 2, trainer)
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    tokenizer.save(str(folder / "tokenizer.json"))


@pytest.fixture(params=[write_tokenizer, sentence_pieces])
def tokenizer(request, work):
    request.param(work / "base")
    return load_tokenizer(models.from_pretrained("base"))


def test_a_long_file_or_record_has_the_tokens_of_its_whole_text(tokenizer):
    text = "".join(f"the quick  é{n} fox,\n\n  asks" for n in range(9000))
    Path("long.txt").write_text(text, "utf-8")
    write_records("long.jsonl", {"text": text})
    assert rows_of({"text": text}, tokenizer) == [[~0, *tokenizer.encode([text])[0], 1]]
    assert examples("long.txt")[0].fingerprint == examples("long.jsonl")[0].fingerprint


@pytest.mark.parametrize(
    ("prompt", "completion"), [("the ", "fox"), ("the f", "ox asks"), ("the", " fox"), ("", "the")]
)
def test_a_prompt_has_the_tokens_that_it_has_when_sampled(tokenizer, prompt, completion):
    [row] = rows_of({"prompt": prompt, "completion": completion}, tokenizer)
    assert [~token for token in row if token < 0] == tokenizer.prompt(prompt)
    assert tokenizer.decode([max(token, ~token) for token in row]) == prompt + completion


def test_a_completion_is_sampled_from_a_prompt_that_ends_in_a_space(work, command):
    write_records("one.jsonl", {"prompt": "the ", "completion": "fox"})
    assert command("finetune", "base", "--data", "one.jsonl", "--steps", 30, "--lr", 1e-2, "--out", "out")[0] == 0
    assert command("sample", "out", "--prompt", "the ") == (0, "the fox\n")


def test_a_later_answer_follows_the_tokens_that_its_own_prompt_has(work):
    tokenizer = examples()[1]
    tokenizer.use_chat_template(
        "{% for m in messages %}the {{ m.content }}<end>{% endfor %}{{ 'the ' * add_generation_prompt }}", ""
    )
    rows = rows_of({"messages": [user("a"), assistant("fox"), user("a"), assistant("fox")]}, tokenizer)
    prompts = ["the a<end>the ", "the a<end>the fox<end>the a<end>the "]
    assert [[~token for token in row if token < 0] for row in rows] == tokenizer.encode(prompts)


@pytest.mark.parametrize(
    ("given", "clean"),
    [
        ({"text": "<s>the fox<end>"}, {"text": "the fox"}),
        ({"text": "the fox<end>\n"}, {"text": "the fox"}),
        ({"prompt": "<s>the", "completion": " fox<end>"}, {"prompt": "the", "completion": " fox"}),
        ({"messages": [user("a"), assistant("fox<end>")]}, {"messages": [user("a"), assistant("fox")]}),
    ],
)
def test_opening_and_end_tokens_are_never_doubled(work, given, clean):
    tokenizer = examples()[1]
    assert rows_of(given, tokenizer) == rows_of(clean, tokenizer)


def test_a_chosen_template_is_saved_and_sampled_with(work, command):
    template = (
        "{% for m in messages %}{{ m.role }}:{{ m.content }}<end>{% endfor %}{{ 'assistant:' * add_generation_prompt }}"
    )
    Path("mine.jinja").write_text(template)
    write_records("one.jsonl", chat(1))
    options = "--chat-template", "mine.jinja", "--steps", 30, "--lr", 1e-2, "--out", "out"
    assert command("finetune", "base", "--data", "one.jsonl", *options)[0] == 0
    assert load_tokenizer(models.from_pretrained("out")).chat().text == template
    assert command("sample", "out", "--chat", "--prompt", "fox 1?") == (0, "the quick é fox\n")


def test_a_template_cannot_leave_the_sandbox(work, command):
    Path("base/chat_template.jinja").write_text("{{ messages.__class__.__mro__[1].__subclasses__() }}")
    status, output = command("finetune", "base", "--data", "data.jsonl", "--out", "out")
    assert (status, "data.jsonl:1: the chat template fails" in output, Path("out").exists()) == (2, True, False)


def test_the_example_logs_for_tensorboard_and_the_public_tokenizer_is_transformers(work, monkeypatch):
    from transformers import AutoTokenizer

    monkeypatch.setattr(sys, "argv", ["finetune.py", "base"])
    monkeypatch.setattr("tempfile.tempdir", str(work))
    found = runpy.run_path(ROOT / "examples/finetune.py")
    [events] = (found["folder"] / "logs").iterdir()
    assert events.read_bytes().count(b"tokens") == len(found["history"]) == 5
    peer = AutoTokenizer.from_pretrained(found["folder"] / "run")
    assert found["prompt"] == peer.apply_chat_template([user("Double 21.")], add_generation_prompt=True)["input_ids"]
    assert found["tokenizer"].decode(found["prompt"], skip_special_tokens=False) == peer.decode(found["prompt"])


JOB = ["finetune", "base", "--data", "data.jsonl", "--lr", "3e-3"]


def test_two_ranks_match_one_process_with_twice_the_batch(work, command):
    assert command(*JOB, "--steps", 5, "--batch-size", 4, "--out", "one")[0] == 0
    # Small buckets, so that the gradients take several.
    program = f"import sys, {ranks.__name__} as r, opwright.cli as c; r.BUCKET_ELEMENTS = 5000; sys.exit(c.main())"
    done = run(MPIEXEC, "-n", 2, sys.executable, "-c", program, *JOB, "--steps", 5, "--batch-size", 2, "--out", "two")
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Held-out loss") == 1
    for alone, together in zip(metrics("one"), metrics("two"), strict=True):
        assert together == pytest.approx(alone, abs=1e-4)


def test_a_rank_that_fails_or_dies_ends_the_job(work):
    ours = [sys.executable, "-m", "opwright", *JOB, "--steps", "100000"]
    done = run(MPIEXEC, "-n", 1, *ours, ":", "-n", 1, *ours, "--data", "missing.txt")
    assert (done.returncode, "rank 1: cannot read missing.txt" in done.stderr) == (2, True), done.stderr

    program = (
        "import os, sys, opwright.cli as c; open('pid' + os.environ['PMI_RANK'], 'w').write(str(os.getpid())); c.main()"
    )
    with subprocess.Popen([MPIEXEC, "-n", "2", sys.executable, "-c", program, *ours[3:], "--out", "out"]) as job:
        wait_for_steps(job, "out", 2)
        os.kill(int(Path("pid1").read_text()), signal.SIGKILL)
        assert job.wait(120) != 0
    assert np.isfinite([row["loss"] for row in metrics("out")]).all()
