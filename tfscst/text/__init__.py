"""Tokenizers, the vocabulary, and captions as token ids."""
