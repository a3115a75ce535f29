"""The cells of a crop grid, which the partial `evaluations/base.html#crop` renders."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from webapp.datasets.crops import build_crop_url, compute_crop_region
from webapp.datasets.models import Dataset

CROP_SIDE = 256
CONTEXT_SCALE = 1.4  # the crop's size relative to its box
MIN_CROP_PIXELS = 48  # of the original image, so that a tiny object is shown with its surroundings


class CropGrid:
    """Describes crops of one dataset."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._image_sizes = dataset.load_base().sizes

    def describe_crop(self, image_index: int, box: Sequence[float] | None, **fields: Any) -> dict[str, Any]:
        """Describe the surroundings of `box`, which is x1, y1, x2, y2, or for None the whole image.

        The partial takes these `fields`: `label`, `link`, and optionally `title`, `caption`, `verdict` (tp, fp or fn)
        and `similar_link`.
        """
        image_size = self._image_sizes[image_index]
        region = [0, 0, *image_size.tolist()]
        if box is not None:
            min_extent = np.maximum(CONTEXT_SCALE * np.subtract(box[2:], box[:2]), MIN_CROP_PIXELS)
            region = compute_crop_region(box, min_extent, (1, 1), image_size)
            fields["inset"] = _format_inset(box, region)
        return fields | {"src": build_crop_url(self._dataset, image_index, region, CROP_SIDE)}


def _format_inset(box: Sequence[float], region: Sequence[int]) -> str:
    """Return the CSS `inset` of `box` in a square cell that contains `region` at its centre."""
    side = max(region[2] - region[0], region[3] - region[1], 1)
    centre_x = (region[0] + region[2]) / 2
    centre_y = (region[1] + region[3]) / 2
    distances = centre_y - box[1], box[2] - centre_x, box[3] - centre_y, centre_x - box[0]
    return " ".join(f"{max(0.5 - distance / side, 0):.1%}" for distance in distances)
