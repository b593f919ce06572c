"""Typed settings. No TensorFlow."""
