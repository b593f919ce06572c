"""The family of pretrained captioners: SmolVLM's files, encoder and decoder."""
