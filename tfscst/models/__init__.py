"""The decoders and the layers that they share."""
