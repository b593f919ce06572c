"""Errors, files, signals, the terminal, the Hugging Face Hub, and the start of TensorFlow."""
