"""From photos to cached features to batches."""
