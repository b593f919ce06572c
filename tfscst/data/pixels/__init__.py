"""Reads any photo as the pixels that an encoder takes."""
