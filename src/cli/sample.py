"""`opwright sample`."""

from __future__ import annotations

import argparse
import itertools
import sys
from collections.abc import Iterator
from typing import Any

import opwright as ow
from opwright import debug, models
from opwright.errors import ArgumentError
from opwright.models.tokenizer import Tokenizer, load_tokenizer


def run(arguments: argparse.Namespace) -> int:
    if not arguments.chat and (arguments.prompt is None or arguments.system):
        raise ArgumentError("--system needs --chat" if arguments.system else "give a --prompt, or --chat to talk")
    model = models.from_pretrained(arguments.model, dtype=None)
    if arguments.adapter:
        model.load_adapter(arguments.adapter)
    tokenizer = load_tokenizer(model, arguments.adapter or arguments.model)
    if arguments.seed is not None:
        ow.manual_seed(arguments.seed)
    probe = debug.probes_from_file(model, arguments.probe) if arguments.probe else None
    if not arguments.chat:
        tokens = tokenizer.prompt(_valid(arguments.prompt))
        _write(model, tokenizer, tokens, arguments, probe, arguments.prompt)
        return 0
    template = tokenizer.chat()
    messages = [{"role": "system", "content": _valid(arguments.system)}] if arguments.system else []
    for question in _questions() if arguments.prompt is None else [arguments.prompt]:
        messages.append({"role": "user", "content": _valid(question)})
        tokens = tokenizer.encode([template.render(messages, prompt=True)])[0]
        messages.append({"role": "assistant", "content": _write(model, tokenizer, tokens, arguments, probe)})
    return 0


def _valid(text: str) -> str:
    """Bytes that were not text in the terminal's encoding become question marks."""
    return text.encode(errors="replace").decode()


def _questions() -> Iterator[str]:
    while True:
        try:
            line = input("> " if sys.stdin.isatty() else "")
        except EOFError:
            return
        if line.strip():
            yield line


def _settings(model: models.CausalLM, arguments: argparse.Namespace) -> dict[str, Any]:
    """The options, or else what the model's generation_config.json asks for, or else greedy decoding."""
    saved = model.generation_config
    defaults: dict[str, Any] = {"temperature": 0.0, "top_k": 0, "top_p": 1.0, "repetition_penalty": 1.0}
    if arguments.top_k or arguments.top_p or saved.get("do_sample"):
        defaults["temperature"] = 1.0
    used = defaults if saved.get("do_sample") else ["repetition_penalty"]
    defaults |= {name: saved[name] for name in used if saved.get(name) is not None}
    return {
        name: value if getattr(arguments, name) is None else getattr(arguments, name)
        for name, value in defaults.items()
    }


def _write(
    model: models.CausalLM,
    tokenizer: Tokenizer,
    prompt: list[int],
    arguments: argparse.Namespace,
    probe: debug.Probe | None,
    opening: str = "",
) -> str:
    """Print `opening`, and the continuation as it comes. Returns the continuation."""
    stream = model.stream(ow.tensor([prompt]), arguments.max_new_tokens, **_settings(model, arguments))
    stream = stream if probe is None else _probed(stream, probe, tokenizer)
    tokens = itertools.takewhile(lambda token: token not in tokenizer.stops, (int(token.item()) for token in stream))
    text, shown, stops = "", 0, [stop for stop in arguments.stop if stop]
    for piece in tokenizer.pieces(prompt, tokens):
        text += piece
        if ends := [text.index(stop) for stop in stops if stop in text]:
            text = text[: min(ends)]
            break
        sure = max(shown, len(text) - max(map(len, stops), default=1) + 1)  # the rest may begin a stop
        _show(opening + text[shown:sure])
        opening, shown = "", sure
    _show(f"{opening}{text[shown:]}\n")
    return text


def _probed(stream: Iterator[ow.Tensor], probe: debug.Probe, tokenizer: Tokenizer) -> Iterator[ow.Tensor]:
    """Step 1 reads the prompt, and each later one a single token."""
    for step in itertools.count(1):
        with probe:
            token = next(stream, None)
        try:
            ow.synchronize()
        finally:  # the readings matter most when the logits were NaN
            for reading in probe.take():
                print(reading.to_json(tokenizer.decode, step=step), file=sys.stderr)
        if token is None:
            return
        yield token


def _show(text: str) -> None:
    """A model's output must not steer the terminal."""
    sys.stdout.write(text.replace("\x1b", " ").replace("\x9b", " ") if sys.stdout.isatty() else text)
    sys.stdout.flush()
