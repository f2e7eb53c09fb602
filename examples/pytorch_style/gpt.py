"""A small GPT learns to sort digits. With `torch` for `opwright` in its imports, this is a PyTorch program."""

from __future__ import annotations

import math
import sys

import opwright as torch
import opwright.nn.functional as F
from opwright import nn
from opwright.utils.data import DataLoader, TensorDataset

DIGITS, LENGTH, WIDTH, HEADS, LAYERS = 10, 5, 32, 4, 2
TARGET = 0.9  # of the held-out lists, sorted without a mistake
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")


class SelfAttention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.register_buffer("visible", torch.tril(torch.ones(2 * LENGTH, 2 * LENGTH)), persistent=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        batch, tokens, _ = x.size()
        q, k, v = self.qkv(x).view(batch, tokens, 3, HEADS, -1).permute(2, 0, 3, 1, 4).unbind(0)
        scores = q @ k.transpose(-2, -1) / math.sqrt(k.size(-1))
        scores = scores.masked_fill(self.visible[:tokens, :tokens] == 0, float("-inf"))
        return self.out(torch.einsum("bhts,bhsd->bthd", F.softmax(scores, dim=-1), v).flatten(2))


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention = nn.Sequential(nn.LayerNorm(WIDTH), SelfAttention())
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 2 * WIDTH), nn.GELU(), nn.Linear(2 * WIDTH, WIDTH)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x + self.attention(x)
        return x + self.mlp(x)


class GPT(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tables = nn.ModuleDict({"token": nn.Embedding(DIGITS, WIDTH), "place": nn.Embedding(2 * LENGTH, WIDTH)})
        self.blocks = nn.Sequential(*(Block() for _ in range(LAYERS)), nn.LayerNorm(WIDTH))
        self.head = nn.Linear(WIDTH, DIGITS, bias=False)
        self.head.weight = self.tables["token"].weight
        for table in self.tables.values():
            nn.init.normal_(table.weight, std=0.2)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        places = torch.arange(ids.size(1), dtype=torch.long, device=ids.device)
        return self.head(self.blocks(self.tables["token"](ids) + self.tables["place"](places)))

    @torch.inference_mode()
    def generate(self, ids: torch.Tensor, count: int, temperature: float = 0.1, top_k: int = 3) -> torch.Tensor:
        for _ in range(count):
            logits = self(ids)[:, -1, :] / temperature
            logits[logits < torch.topk(logits, top_k).values[:, [-1]]] = -torch.inf
            ids = torch.cat((ids, torch.multinomial(F.softmax(logits, dim=-1), num_samples=1)), dim=1)
        return ids


def main() -> None:
    torch.manual_seed(0)
    lists = torch.randint(0, DIGITS, (8500, LENGTH))
    held_out, lists = lists[:500].to(device), lists[500:]
    text = torch.cat([lists, lists.sort(dim=1).values], dim=1)
    targets = text[:, 1:].clone()
    targets[:, : LENGTH - 1] = -1  # the list itself cannot be predicted
    loader = DataLoader(TensorDataset(text[:, :-1], targets), batch_size=32, shuffle=True)

    model = GPT().to(device)
    optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.95))
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=1e-2, total_steps=len(loader))
    for step, (ids, wanted) in enumerate(loader):
        loss = F.cross_entropy(model(ids.to(device)).view(-1, DIGITS), wanted.to(device).view(-1), ignore_index=-1)
        optimizer.zero_grad(set_to_none=True)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        if step % 50 == 0:
            print(f"step {step}: loss {loss.item():.3f}")

    answers = model.eval().generate(held_out, LENGTH)[:, LENGTH:]
    right = (answers == held_out.sort(dim=1).values).all(dim=1).float().mean().item()
    print(f"sorted {right:.1%} of the held-out lists; the target is {TARGET:.0%}")
    sys.exit(right < TARGET)


if __name__ == "__main__":
    main()
