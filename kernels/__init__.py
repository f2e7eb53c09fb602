"""Hand-written WGSL, a folder per family."""
