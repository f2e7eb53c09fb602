"""What `save_pretrained` and `save_adapter` accept loads again as the same model."""

import itertools
import json
import os
import shutil

import numpy as np
import pytest
from support import TINY_LLAMA, snapshot, token_batch

import opwright as ow
from opwright import models, nn
from opwright.models import source
from opwright.models.families import parse_config


def logits(model):
    return model.eval()(ow.tensor(token_batch(0, (1, 3))[0])).tolist()


def new_model(**settings):
    return models.from_config(TINY_LLAMA | {"num_hidden_layers": 1} | settings)


def adapted(model, rank=2, alpha=None):
    model.add_adapter(rank, alpha)
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.detach().add_(0.1)
    return model


@pytest.fixture
def base(tmp_path):
    new_model().save_pretrained(tmp_path / "base")
    return tmp_path / "base"


def moments(folder, save, monkeypatch):
    """Copies of the folder as it is before each rename or removal in a save, as a killed process would leave it."""
    copies = []

    def copying(change):
        def call(*arguments, **settings):
            copies.append(shutil.copytree(folder, folder.with_name(f"moment-{len(copies)}")))
            return change(*arguments, **settings)

        return call

    with monkeypatch.context() as patch:
        for name in ("rename", "replace", "unlink"):
            patch.setattr(os, name, copying(getattr(os, name)))
        save()
    return [*copies, folder]


@pytest.mark.parametrize("sizes", [(15_000, 15_000), (10**9, 15_000), (15_000, 10**9)])
def test_a_killed_save_leaves_the_old_model_or_the_new(tmp_path, monkeypatch, sizes):
    old, new, folder = new_model(), new_model(rope_theta=3.0), tmp_path / "model"
    old.save_pretrained(folder, max_shard_size=sizes[0])
    copies = moments(folder, lambda: new.save_pretrained(folder, max_shard_size=sizes[1]), monkeypatch)
    loaded = [logits(models.from_pretrained(copy)) for copy in copies]
    assert [key for key, _ in itertools.groupby(loaded)] == [logits(old), logits(new)]
    for copy in copies:  # as other programs see it
        plain = shutil.copytree(copy, f"{copy}-plain", ignore=shutil.ignore_patterns(".*"))
        assert not (copy / "config.json").exists() or logits(models.from_pretrained(plain)) in (loaded[0], loaded[-1])
        new.save_pretrained(copy, max_shard_size=sizes[1])
        assert snapshot(copy) == snapshot(folder)


def test_a_killed_save_leaves_the_old_adapter_or_the_new(base, tmp_path, monkeypatch):
    old, new = (adapted(models.from_pretrained(base), alpha=alpha) for alpha in (1, 5))
    old.save_adapter(folder := tmp_path / "adapter")
    loaded = [logits(models.from_pretrained(x)) for x in moments(folder, lambda: new.save_adapter(folder), monkeypatch)]
    assert [key for key, _ in itertools.groupby(loaded)] == [logits(old), logits(new)]


def test_an_interrupted_save_leaves_nothing_behind(base, monkeypatch):
    before, calls, replace = snapshot(base), itertools.count(), os.replace

    def interrupted(*paths):
        if next(calls) == 3:
            raise KeyboardInterrupt
        replace(*paths)

    monkeypatch.setattr(os, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        new_model().save_pretrained(base, max_shard_size=10_000)
    assert snapshot(base) == before


def test_an_adapter_in_its_bases_folder_is_applied(base, tmp_path):
    model = adapted(models.from_pretrained(base))
    copy = shutil.copytree(base, tmp_path / "copy")
    for folder in (base, copy):
        model.save_adapter(folder)
    base.rename(tmp_path / "moved")
    assert logits(models.from_pretrained(tmp_path / "moved")) == logits(models.from_pretrained(copy)) == logits(model)
    model.merge_adapter()
    with pytest.raises(ValueError, match="holds an adapter"):
        model.save_pretrained(copy)
    with pytest.raises(ValueError, match="not the adapter's base"):
        adapted(new_model()).save_adapter(copy)


def test_an_adapter_is_not_saved_beside_a_base_that_was_replaced(base):
    model = adapted(models.from_pretrained(base))
    new_model().save_pretrained(base)
    with pytest.raises(ValueError, match="not the adapter's base"):
        model.save_adapter(base)


def test_an_adapter_keeps_its_bases_revision(tmp_path, monkeypatch, command):
    for revision in ("main", "v1"):
        new_model(vocab_size=256).save_pretrained(tmp_path / revision)
    (tmp_path / "main/tokenizer.json").write_text("not the tokenizer of v1")

    def download(self, file):
        path = tmp_path / (self.revision or "main") / file
        return path if path.exists() else None

    monkeypatch.setattr(source.Source, "_download", download)
    model = adapted(models.from_pretrained("someone/model", revision="v1"))
    model.save_adapter(folder := tmp_path / "adapter")
    assert json.loads((folder / "adapter_config.json").read_text())["revision"] == "v1"
    assert logits(models.from_pretrained(folder)) == logits(model)
    assert command("merge", "someone/model", "--adapter", folder, "--out", tmp_path / "merged")[0] == 0
    model.merge_adapter()
    assert logits(models.from_pretrained(tmp_path / "merged")) == logits(model)


@pytest.mark.parametrize(("rank", "alpha"), [(np.int64(2), 0), (2, -1.5)])
def test_unusual_adapters_load_again(base, tmp_path, rank, alpha):
    model = adapted(models.from_pretrained(base), rank, alpha)
    model.save_adapter(tmp_path)
    assert logits(models.from_pretrained(tmp_path)) == logits(model)


def test_an_adapter_is_saved_only_over_weights_that_can_be_loaded(base, tmp_path):
    adapted(models.from_pretrained(base).to(ow.bfloat16)).save_adapter(tmp_path / "rounded")
    model = adapted(models.from_pretrained(base))
    model.merge_adapter()
    with pytest.raises(ValueError, match="no longer those of"):
        adapted(model).save_adapter(tmp_path / "second")
    model.merge_adapter()
    model.save_pretrained(tmp_path / "merged")
    adapted(model).save_adapter(tmp_path / "second")
    assert logits(models.from_pretrained(tmp_path / "second")) == logits(model)
    model.model.norm.weight.detach().add_(1)
    with pytest.raises(ValueError, match="no longer those of"):
        model.save_adapter(tmp_path / "second")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda model: setattr(model, "lm_head", nn.Linear(32, 2, bias=False)), "lm_head.weight is not as"),
        (lambda model: setattr(model, "value_head", nn.Linear(32, 1)), "value_head.weight is not as"),
        (lambda model: setattr(model.model, "norm", nn.LayerNorm(32, bias=False)), "model.norm is not as"),
        (lambda model: setattr(model, "lm_head", nn.LoRALinear(model.lm_head, 2)), "adapter"),
    ],
)
def test_a_model_that_its_config_does_not_describe_is_not_saved(tmp_path, change, message):
    for model, save in ((new_model(), "save_pretrained"), (adapted(new_model()), "save_adapter")):
        change(model)
        with pytest.raises(ValueError, match=message):
            getattr(model, save)(tmp_path)
    assert not snapshot(tmp_path)


def test_a_save_leaves_none_of_an_earlier_models_settings(base):
    (base / "generation_config.json").write_text('{"do_sample": true}')
    new_model(hidden_size=np.int64(16)).save_pretrained(base)
    assert models.from_pretrained(base).generation_config == {}


def test_rope_scaling_replaces_rope_parameters():
    both = {
        "rope_parameters": {"rope_type": "default", "rope_theta": 50.0},
        "rope_scaling": {"type": "linear", "factor": 2},
    }
    rope = parse_config(TINY_LLAMA | both).layers[0].rope
    assert (rope.theta, rope.scaling) == (10000.0, (2.0,))
