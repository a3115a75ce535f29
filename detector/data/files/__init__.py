"""Access to a dataset's files: directories, archives, downloads, and the lookup of the image that a label names."""
