"""PPO learns to balance a pole. With `torch` for `opwright` in its imports, this is a PyTorch program."""

from __future__ import annotations

import sys

import numpy as np

import opwright as torch
from opwright import nn, optim
from opwright.distributions import Categorical

CARTS, HORIZON, LIMIT, ROUNDS = 64, 32, 200, 60
GAMMA, LAMBDA, CLIP = 0.98, 0.9, 0.2
TARGET = 170  # the mean length of the last episodes; a random policy lasts about 22 steps
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")


class CartPoles:
    """Carts of 1 kg on a track, each with a pole of 0.1 kg and 1 m, pushed left or right with 10 N every 20 ms."""

    def __init__(self) -> None:
        self.rng = np.random.default_rng(0)
        self.state, self.ages = self.fresh(CARTS), np.zeros(CARTS, int)
        self.lengths: list[int] = []

    def fresh(self, count: int) -> np.ndarray:
        return self.rng.uniform(-0.05, 0.05, (count, 4))

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The states that the pushes led to, which poles fell, and which episodes ended. Those start again."""
        _, speed, angle, spin = self.state.T
        sin, cos = np.sin(angle), np.cos(angle)
        push = (20 * actions - 10 + 0.05 * spin**2 * sin) / 1.1
        turn = (9.8 * sin - cos * push) / (2 / 3 - 0.05 * cos**2 / 1.1)
        reached = self.state + 0.02 * np.stack([speed, push - 0.05 * turn * cos / 1.1, spin, turn], axis=1)
        self.ages += 1
        fell = (np.abs(reached[:, 0]) > 2.4) | (np.abs(reached[:, 2]) > 0.21)
        ended = fell | (self.ages == LIMIT)
        self.lengths += self.ages[ended].tolist()
        self.state = reached.copy()
        self.state[ended], self.ages[ended] = self.fresh(ended.sum()), 0
        return reached, fell, ended


def network(outputs: int, gain: float) -> nn.Module:
    layers = [nn.Linear(4, 32), nn.Linear(32, 32), nn.Linear(32, outputs)]
    for layer in layers:
        nn.init.orthogonal_(layer.weight, gain if layer is layers[-1] else 2**0.5)
        nn.init.constant_(layer.bias, 0.0)
    return nn.Sequential(layers[0], nn.Tanh(), layers[1], nn.Tanh(), layers[2]).to(device)


@torch.no_grad()
def play(world: CartPoles, actor: nn.Module, critic: nn.Module) -> list[torch.Tensor]:
    """States, actions, their log-probabilities, advantages and returns, with a row for each step of each cart."""
    states, actions = torch.zeros(HORIZON, CARTS, 4, device=device), torch.zeros(HORIZON, CARTS, device=device).long()
    outcomes = []
    for t in range(HORIZON):
        states[t] = torch.as_tensor(world.state, dtype=torch.float32, device=device)
        actions[t] = Categorical(logits=actor(states[t])).sample()
        outcomes.append(world.step(actions[t].cpu().numpy()))
    reached, fell, ended = (torch.from_numpy(np.stack(part)).float().to(device) for part in zip(*outcomes, strict=True))
    values = critic(states).squeeze(-1)
    advantages = 0.1 + GAMMA * (1 - fell) * critic(reached).squeeze(-1) - values  # each step earns 0.1
    for t in reversed(range(HORIZON - 1)):
        advantages[t] += GAMMA * LAMBDA * (1 - ended[t]) * advantages[t + 1]
    chances = Categorical(logits=actor(states)).log_prob(actions)
    return [part.flatten(0, 1) for part in (states, actions, chances, advantages, advantages + values)]


def main() -> None:
    torch.manual_seed(0)
    world, actor, critic = CartPoles(), network(2, gain=0.01), network(1, gain=1.0)
    optimizer = optim.Adam([*actor.parameters(), *critic.parameters()], lr=4e-3, eps=1e-5)
    for number in range(ROUNDS):
        played = play(world, actor, critic)
        for _ in range(3):
            for rows in torch.randperm(HORIZON * CARTS, device=device).chunk(2):
                states, actions, chances, advantages, returns = (part[rows] for part in played)
                advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
                policy = Categorical(logits=actor(states))
                ratio = (policy.log_prob(actions) - chances).exp()
                gain = torch.min(ratio * advantages, torch.clamp(ratio, 1 - CLIP, 1 + CLIP) * advantages).mean()
                error = nn.functional.smooth_l1_loss(critic(states).view(-1), returns)
                optimizer.zero_grad()
                (error - gain - 0.01 * policy.entropy().mean()).backward()
                optimizer.step()
        length = np.mean(world.lengths[-CARTS:])
        print(f"round {number}: the last episodes lasted {length:.0f} steps; the target is {TARGET}")
        if length >= TARGET:
            return
    sys.exit(1)


if __name__ == "__main__":
    main()
