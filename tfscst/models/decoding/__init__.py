"""One decoding loop, and the strategies that plug into it."""
