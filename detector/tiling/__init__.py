"""Splits an image into overlapping tiles, and joins their detections. This package does not import torch."""
