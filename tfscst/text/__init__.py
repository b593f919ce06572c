"""Tokenizers, captions as token ids, and the metrics that score captions."""
