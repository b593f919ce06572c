"""Captions from a trained decoder."""
