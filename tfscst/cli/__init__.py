"""The commands: thin wrappers of the estimator."""
