"""Turns a dataset's images into training inputs: tiling and augmentation."""
