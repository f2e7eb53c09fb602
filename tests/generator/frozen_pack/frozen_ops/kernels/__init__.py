"""Hand-written WGSL."""
