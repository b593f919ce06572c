"""Turns photos into image features, caches them on disk, and reads them back in batches."""
