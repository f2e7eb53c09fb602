"""Checks ops on the device against their schema entries. The test suite and `opwright verify` share it."""
