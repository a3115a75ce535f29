"""Video file input and output."""
