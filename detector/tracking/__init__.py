"""Multi-object tracking in videos, and counts of the tracks."""
