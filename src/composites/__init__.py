"""Host code that schema entries name: it only calls other ops, or builds a constant table."""
