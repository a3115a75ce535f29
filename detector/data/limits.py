"""Limits on input. For comparison, COCO 2017 is 164,000 files and 27 GB, with a 470 MB label file."""

MAX_FILES = 2_000_000
MAX_BYTES = 200 * 2**30  # of an upload, and of what archives unpack to
MAX_LABEL_BYTES = 2 * 2**30
MAX_IMAGE_BYTES = 2**30
MAX_PIXELS = 200_000_000
MAX_DECODED_BYTES = 2 * 2**30  # of an image with many bands or a high bit depth
MAX_NESTING = 3  # archives within archives

# Images barely compress, and labels compress about 20 times. A higher ratio indicates a decompression bomb.
MAX_EXPANSION = 200
EXPANSION_ALLOWANCE = 256 * 2**20  # bytes below which MAX_EXPANSION does not apply
