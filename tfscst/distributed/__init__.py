"""Strategies for several devices, and groups of worker processes."""
