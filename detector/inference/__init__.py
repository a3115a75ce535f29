"""The inference pipeline: preprocess, a backend that takes a batch, postprocess."""
