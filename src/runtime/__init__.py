"""Device, memory, command stream, tensor storage and autograd. Only `v1` is public."""
