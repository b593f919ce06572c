"""The terminal app. It knows a run only by its folder, and never imports TensorFlow."""
