"""Signatures that identify an image after it was renamed, resized or recompressed.

A signature is a 10 x 10 grey thumbnail, the mean colour, a hash of the pixels, and a hash-only flag. The flag says that
the thumbnail does not identify the image: the dataset has another one with a similar thumbnail, as from a fixed camera.
Indexes and models store signatures, so their byte layout is part of those formats.
"""

from typing import TYPE_CHECKING

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from detector.data.dataset import SIGNATURE_BYTES, SPLITS, Dataset
from detector.data.neighbours import find_close_pairs

if TYPE_CHECKING:
    from detector.data.images import Image

Signatures = NDArray[np.uint8]  # (N, SIGNATURE_BYTES)

THUMBNAIL = slice(0, 100)
APPEARANCE = slice(0, 103)  # the thumbnail and the mean colour
HASH = slice(103, 111)
HASH_ONLY_FLAG = 111
THUMBNAIL_SIZE = (10, 10)
COPY_TOLERANCE = 4  # grey levels by which resizing and recompression change a thumbnail cell
_SIMILARITY_TOLERANCE = 6
_FULL_CONTRAST = 32  # grey levels between a thumbnail's extremes, below which COPY_TOLERANCE shrinks in proportion


def resample_plane(image: Image, plane: PIL.Image.Image, size: tuple[int, int], margin: float) -> NDArray[np.float32]:
    """Return one channel of `image`, given as a `plane` of mode "F", resized to `size` (width, height).

    `margin` is the fraction of each side that is cropped first, because a reduced decode gains or loses pixels there.
    """
    exact_size = np.array([image.width, image.height]) / image.reduction_factor
    decoded_size = np.array(plane.size)
    box = (*np.minimum(exact_size * margin, decoded_size / 2), *np.minimum(exact_size * (1 - margin), decoded_size))
    return np.asarray(plane.resize(size, PIL.Image.Resampling.BILINEAR, box))


def compute_signature(image: Image, digest: bytes) -> bytes:
    """Return the signature of `image`, whose pixel hash starts with the bytes of `digest`."""
    rgb = PIL.Image.fromarray(image.pixels)
    mean_colour = rgb.resize((1, 1), PIL.Image.Resampling.BILINEAR)
    thumbnail = resample_plane(image, rgb.convert("F"), THUMBNAIL_SIZE, margin=0.06).round().astype(np.uint8)
    return thumbnail.tobytes() + mean_colour.tobytes() + digest[: HASH.stop - HASH.start] + b"\0"


def stack_signatures(signatures: list[bytes]) -> Signatures:
    """Return the signatures as one writable array."""
    return np.frombuffer(bytearray().join(signatures), np.uint8).reshape(-1, SIGNATURE_BYTES)


def get_pixel_hashes(signatures: Signatures) -> NDArray[np.uint64]:
    """Return the (N,) pixel hashes. The hash of an image that was never opened is 0."""
    return np.ascontiguousarray(signatures[:, HASH]).view("<u8")[:, 0]


def flag_similar_signatures(signatures: Signatures) -> Signatures:
    """Return all signatures of one dataset, with the hash-only flag set on those that resemble another."""
    pixel_hashes = get_pixel_hashes(signatures)
    _, first_indices, hash_indices = np.unique(pixel_hashes, return_index=True, return_inverse=True)
    similar_pairs = find_close_pairs(signatures[first_indices, APPEARANCE], _SIMILARITY_TOLERANCE, 3)
    flagged = signatures.copy()
    flagged[:, HASH_ONLY_FLAG] = np.isin(hash_indices, similar_pairs) & (pixel_hashes != 0)
    return flagged


def strip_thumbnails(signatures: Signatures) -> Signatures:
    """Return signatures that reveal nothing of the images' content, and still identify exact copies."""
    stripped = signatures.copy()
    stripped[:, APPEARANCE] = 0
    stripped[:, HASH_ONLY_FLAG] = 1
    return stripped


def find_duplicates(signatures: Signatures, among: Signatures) -> NDArray[np.bool_]:
    """Return (N,) whether each image is one of `among`, or a resized or recompressed copy of one."""
    query_hashes = get_pixel_hashes(signatures)
    reference_hashes = get_pixel_hashes(among)
    is_copy = np.isin(query_hashes, reference_hashes[reference_hashes != 0])
    queries = np.flatnonzero(~is_copy & (query_hashes != 0) & (signatures[:, HASH_ONLY_FLAG] == 0))
    references = among[(reference_hashes != 0) & (among[:, HASH_ONLY_FLAG] == 0)]
    points = np.vstack([signatures[queries, APPEARANCE], references[:, APPEARANCE]]).astype(np.int16)
    pairs = find_close_pairs(points, COPY_TOLERANCE, 1, among=slice(len(queries), None))
    query_rows, reference_rows = pairs[pairs[:, 0] < len(queries)].T
    differences = np.abs(points[query_rows] - points[reference_rows]).max(axis=1)
    contrasts = np.ptp(points[query_rows, THUMBNAIL], axis=1)
    is_copy[queries[query_rows[differences * _FULL_CONTRAST < COPY_TOLERANCE * contrasts]]] = True
    return is_copy


def find_learned_images(dataset: Dataset, train_signatures: Signatures) -> NDArray[np.bool_]:
    """Return (N,) whether each image must count as one that a model, with these `train_signatures`, was trained on.

    That is a copy of a training image. If such a copy is in val or test, the model was trained on another split, and
    the rest of its group there counts too.
    """
    is_learned = find_duplicates(dataset.image_signatures, train_signatures)
    is_held_out = dataset.splits != SPLITS.index("train")
    return is_learned | (
        is_held_out & np.isin(dataset.group_ids, dataset.group_ids[is_learned & is_held_out & dataset.labelled])
    )


def select_unlearned_images(
    dataset: Dataset, image_indices: NDArray[np.intp], train_signatures: Signatures
) -> NDArray[np.intp]:
    """Return those of `image_indices` that a model with these `train_signatures` was not trained on."""
    return image_indices[~find_learned_images(dataset, train_signatures)[image_indices]]
