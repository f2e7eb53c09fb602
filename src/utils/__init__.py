"""What PyTorch keeps in `torch.utils`."""

from opwright.utils import checkpoint, data

__all__ = ["checkpoint", "data"]
