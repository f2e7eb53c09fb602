"""A diffusion model learns six clusters. With `torch` for `opwright` in its imports, this is a PyTorch program."""

from __future__ import annotations

import copy
import math
import sys

import opwright as torch
import opwright.nn.functional as F
from opwright import nn

CLUSTERS, LEVELS, WIDTH, STEPS = 6, 40, 64, 700
TARGET = 0.85  # of the samples, near a cluster's centre
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")

angles = torch.arange(CLUSTERS, device=device) * (2 * math.pi / CLUSTERS)
centres = 1.5 * torch.stack([angles.cos(), angles.sin()], dim=1)
betas = torch.linspace(0.03, 0.55, LEVELS, device=device).square()
kept = torch.cumprod(1 - betas, dim=0)  # the share of the data's variance that is left at each level


class Denoiser(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("rates", torch.exp(-math.log(100) * torch.arange(8) / 8))
        self.point, self.level = nn.Linear(2, WIDTH), nn.Linear(16, WIDTH)
        self.blocks = nn.ModuleList(nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU(inplace=True)) for _ in range(3))
        self.out = nn.Linear(WIDTH, 2)
        nn.init.zeros_(self.out.weight)

    def forward(self, x: torch.Tensor, level: torch.Tensor) -> torch.Tensor:
        turns = torch.outer(level.float(), self.rates)
        hidden = self.point(x)
        hidden += self.level(torch.cat([turns.sin(), turns.cos()], dim=-1))
        for block in self.blocks:
            hidden = hidden + block(hidden)
        return self.out(hidden)


@torch.no_grad()
def sample(model: nn.Module, count: int) -> torch.Tensor:
    x = torch.randn(count, 2, device=device)
    for level in reversed(range(LEVELS)):
        noise = model(x, torch.full((count,), level, dtype=torch.long, device=device))
        x = (x - betas[level] / (1 - kept[level]).sqrt() * noise) / (1 - betas[level]).sqrt()
        if level:
            x += betas[level].sqrt() * torch.randn_like(x)
    return x


def main() -> None:
    torch.manual_seed(0)
    model = Denoiser().to(device)
    average = copy.deepcopy(model).requires_grad_(False).eval()
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, step_size=STEPS // 4, gamma=0.5)
    for step in range(STEPS):
        points = centres[torch.randint(CLUSTERS, (256,), device=device)] + 0.05 * torch.randn(256, 2, device=device)
        level, noise = torch.randint(0, LEVELS, (256,), device=device), torch.randn_like(points)
        share = kept[level].unsqueeze(1)
        loss = F.mse_loss(model(share.sqrt() * points + (1 - share).sqrt() * noise, level), noise)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        if step % 5 == 0:
            for mean, parameter in zip(average.parameters(), model.parameters(), strict=True):
                mean.data.lerp_(parameter.data, 0.1)
        if step % 100 == 0:
            print(f"step {step}: loss {loss:.3f}")

    distance, nearest = (sample(average, 2000)[:, None] - centres).norm(dim=-1).min(dim=1)
    near = distance < 0.25
    shares = F.one_hot(nearest[near], CLUSTERS).sum(0) / len(near)
    print(f"{shares.sum():.1%} of the samples are near a centre; the target is {TARGET:.0%}")
    print(f"the rarest cluster has {shares.min():.1%}; the target is half of a fair share")
    sys.exit(bool(shares.sum() < TARGET or shares.min() < 0.5 / CLUSTERS))


if __name__ == "__main__":
    main()
