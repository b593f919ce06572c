"""The losses that a training step can minimise."""
