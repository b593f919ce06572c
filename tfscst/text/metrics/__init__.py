"""The reported COCO metrics. No TensorFlow."""
