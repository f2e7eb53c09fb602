"""Train a small convolutional classifier on scikit-learn's bundled digits. Exits 1 unless it passes 95%."""

from __future__ import annotations

import numpy as np
from sklearn.datasets import load_digits

import opwright as ow
from opwright import nn, ops, optim

EPOCHS, BATCH, HELD_OUT = 8, 48, 357


class Classifier(nn.Module):
    def __init__(self) -> None:
        self.first = nn.Sequential(nn.Conv2d(1, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16))
        self.second = nn.Sequential(nn.Conv2d(16, 32, 3, padding=1, bias=False), nn.BatchNorm2d(32))
        self.head = nn.Linear(32 * 2 * 2, 10)

    def forward(self, images: ow.Tensor) -> ow.Tensor:
        x = ops.max_pool2d(ops.relu(self.first(images)), 2)
        x = ops.avg_pool2d(ops.relu(self.second(x)), 2)
        return self.head(x.flatten(1))


def main() -> int:
    ow.manual_seed(0)
    rng, digits = np.random.default_rng(0), load_digits()
    images, labels = ow.tensor(digits.images[:, None] / 16), ow.tensor(digits.target)
    held_out, training = np.split(rng.permutation(len(images)), [HELD_OUT])
    model = Classifier()
    optimizer = optim.SGD(model.parameters(), lr=0.1, momentum=0.9, nesterov=True, weight_decay=1e-3)
    schedule = optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)

    @ow.capture
    def step(chosen: ow.Tensor) -> ow.Tensor:
        optimizer.zero_grad()
        loss = ops.cross_entropy(model(images[chosen]), labels[chosen])
        loss.backward()
        optimizer.step()
        return loss

    for epoch in range(1, EPOCHS + 1):
        losses = [step(ow.tensor(chosen)) for chosen in rng.permutation(training).reshape(-1, BATCH)]
        schedule.step()
        print(f"epoch {epoch}: loss {np.mean([loss.item() for loss in losses]):.3f}")

    with ow.no_grad():
        guesses = model.eval()(images[held_out]).argmax(1)
    accuracy = (guesses == labels[held_out]).mean(dtype=ow.float32).item()
    print(f"accuracy on {HELD_OUT} held-out digits: {accuracy:.1%}")
    return int(accuracy <= 0.95)


if __name__ == "__main__":
    raise SystemExit(main())
