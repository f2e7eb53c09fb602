"""The op schema and the JSON Schema that it obeys."""
