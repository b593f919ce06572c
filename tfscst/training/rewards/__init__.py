"""Rewards: on word ids in TensorFlow ops, and on text in Python."""
