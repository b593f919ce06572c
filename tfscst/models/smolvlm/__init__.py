"""A pretrained captioner's files: its sizes, weights and tokenizer."""
