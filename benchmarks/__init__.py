"""opwright beside PyTorch, in one process on one GPU. Run `python -m benchmarks` from the root."""
