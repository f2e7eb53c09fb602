"""The WebGPU implementations behind one protocol, and the choice of an adapter."""
