"""The decoder interface, the decoders, and the ways to decode captions from them."""
