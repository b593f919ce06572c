"""Run folders, packed models, and comparisons of runs. No TensorFlow."""
