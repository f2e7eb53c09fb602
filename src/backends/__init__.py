"""What programs set or ask in `torch.backends`. None of it applies: ops are deterministic, and float32 is float32."""

from types import SimpleNamespace

from opwright.backends import cudnn as cudnn

cuda = SimpleNamespace(matmul=SimpleNamespace(allow_tf32=False))
mps = SimpleNamespace(is_available=lambda: False, is_built=lambda: False)
