"""Rewards on token ids, as tensor code."""
