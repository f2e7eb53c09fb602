"""Everything that decides a run's losses, and so must stay the same when it is resumed."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    """Each field but `beta2`, `ranks`, `data` and the last three is the command-line option of that name."""

    steps: int
    batch_size: int
    seq_len: int
    lr: float
    warmup_steps: int
    weight_decay: float
    accumulate: int
    seed: int
    lora: int | None
    lora_alpha: float | None
    beta2: float
    ranks: int
    data: str
    """The data's fingerprint."""
    precision: str = "float32"
    """mixed or float32. Checkpoints of format 1 have none, and were all in float32."""
    lora_targets: str | None = None
    """Sorted, with spaces between."""
    lora_dropout: float | None = None
    beta: float | None = None
    """None unless it trains on preferences."""
    quantize: str | None = None
    tokenizer: str | None = None
    share_rows: bool = False
    """Whether a batch's examples lie end to end in one row. In checkpoints of format 1 they did not."""
    passes: int = 1
    """Into which each batch is split, to fit in memory."""
    activations: str = "all"
    """What a layer keeps for the backward pass: "all", or only its "inputs" or "rounded inputs"."""

    @property
    def rows(self) -> int:
        """In one optimizer step, over all ranks."""
        return self.batch_size * self.accumulate * self.ranks
