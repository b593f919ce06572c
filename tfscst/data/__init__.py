"""Annotations, tokens and the demo. No TensorFlow."""
