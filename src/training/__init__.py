"""Training and evaluation: `opwright.finetune` and `evaluate`, and what the commands do."""
