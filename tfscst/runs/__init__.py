"""The run folder. No TensorFlow."""
