"""Compares runs by their scores, settings and learning curves."""
