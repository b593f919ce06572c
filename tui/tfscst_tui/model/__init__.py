"""What the app knows and does, apart from its widgets."""
