"""The version of the package and of its generator."""

VERSION = "0.1.0"
