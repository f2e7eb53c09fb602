"""What PyTorch keeps in `torch.utils`."""

from opwright.utils import data

__all__ = ["data"]
