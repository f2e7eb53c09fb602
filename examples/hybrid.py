"""Train a byte-level model of a short convolution, the delta rule and attention, then decode through their caches.

The text is Python's help topics. Exits 1 unless the held-out loss beats that of a table of byte pairs.
"""

from __future__ import annotations

from pydoc_data.topics import topics

import numpy as np

import opwright as ow
from opwright import nn, ops, optim

WIDTH, BATCH, TOKENS, STEPS = 48, 16, 32, 250


class Hybrid(nn.Module):
    def __init__(self) -> None:
        self.embed = nn.Embedding(256, WIDTH)
        self.mixers = nn.ModuleList(
            [nn.ShortConv(WIDTH), nn.GatedDeltaNet(WIDTH, 2, 2, 16, 16), nn.Attention(WIDTH, 3)]
        )
        self.mlp = nn.GatedMLP(WIDTH, 2 * WIDTH)
        self.norms = nn.ModuleList(nn.RMSNorm(WIDTH) for _ in range(5))
        self.head = nn.Linear(WIDTH, 256)

    def forward(self, ids: ow.Tensor, caches: tuple = (None, None, None)) -> ow.Tensor:
        x = self.embed(ids)
        for mixer, norm, cache in zip(self.mixers, self.norms, caches, strict=False):
            x = mixer(norm(x), cache=cache, residual=x)
        return self.head(self.norms[4](self.mlp(self.norms[3](x), residual=x)))

    def loss(self, rows: ow.Tensor) -> ow.Tensor:
        return ops.cross_entropy(self(rows[:, :-1]).flatten(0, 1), rows[:, 1:].flatten())

    def write(self, prompt: bytes, count: int) -> bytes:
        conv, delta, attention = self.mixers
        caches = conv.new_cache(1), delta.new_cache(1), attention.new_cache(1, len(prompt) + count)
        step = ow.capture(lambda ids: ops.sample(self(ids, caches)[:, -1], temperature=0.6).view(1, 1))
        pieces = [ow.tensor([list(prompt)])]
        with ow.no_grad():
            for _ in range(count):
                pieces.append(step(pieces[-1]))
        return bytes(ops.cat(pieces, 1).tolist()[0])


def pair_table_loss(training: np.ndarray, held_out: np.ndarray) -> float:
    counts = np.full((256, 256), 0.01)
    np.add.at(counts, (training[:, :-1], training[:, 1:]), 1)
    return -np.log(counts / counts.sum(1, keepdims=True))[held_out[:, :-1], held_out[:, 1:]].mean()


def main() -> int:
    ow.manual_seed(0)
    paragraphs = dict.fromkeys(part for topic in topics.values() for part in topic.split("\n\n"))  # without repeats
    text = np.frombuffer("\n\n".join(paragraphs).encode(), np.uint8).astype(np.int32)
    rows = np.random.default_rng(0).permutation(text[: len(text) - len(text) % (TOKENS + 1)].reshape(-1, TOKENS + 1))
    held_out, training = np.split(rows, [256])
    model = Hybrid()
    optimizer = optim.AdamW(model.parameters(), lr=1e-2, max_grad_norm=1.0)
    schedule = optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)

    @ow.capture
    def step(rows: ow.Tensor) -> ow.Tensor:
        optimizer.zero_grad()
        loss = model.loss(rows)
        loss.backward()
        optimizer.step()
        return loss

    for number in range(STEPS):
        loss = step(ow.tensor(training[number * BATCH : (number + 1) * BATCH]))
        schedule.step()
        if number % 50 == 0:
            print(f"step {number}: loss {loss.item():.2f}")

    with ow.no_grad():
        found, baseline = model.loss(ow.tensor(held_out)).item(), pair_table_loss(training, held_out)
    print(f"held-out loss: {found:.2f} nats a byte; a table of byte pairs gets {baseline:.2f}")
    print(model.write(b"The ", TOKENS - 4).decode(errors="replace"))
    return int(not found < baseline)


if __name__ == "__main__":
    raise SystemExit(main())
