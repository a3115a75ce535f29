"""Scores, curves and typed errors of detections against a dataset. Nothing here imports torch."""
