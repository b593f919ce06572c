"""The family of models that learn their words and their decoder from the training captions."""
