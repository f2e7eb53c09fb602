"""The generator: load a schema, check it, model it, and render it. It imports nothing of the runtime."""
