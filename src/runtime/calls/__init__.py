"""The steps of an op's call, which `v1` offers to generated code: checks, variants, launches and writes."""
