"""GGUF, the format of llama.cpp and Ollama: models to read, and adapters to write."""
