"""`opwright tune`: what it runs, and how it finds the fastest candidates."""
