"""The Keras train step, its objectives, and the stages of a run."""
