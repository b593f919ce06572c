"""Reads datasets' annotations, finds their photos and assigns splits, without TensorFlow."""
