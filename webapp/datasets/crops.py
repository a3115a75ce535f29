"""JPEG crops of a dataset's images, for the review queue and the grids of objects."""

import re
from collections.abc import Sequence
from urllib.parse import urlencode

import numpy as np
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse
from django.views.decorators.http import require_safe
from numpy.typing import ArrayLike

from detector.data.images import encode_jpeg
from webapp.datasets.models import Dataset

MAX_CROP_SIDE = 480


def compute_crop_region(box: ArrayLike, min_extent: ArrayLike, aspect: ArrayLike, image_size: ArrayLike) -> list[int]:
    """Return a region that is centred on `box` and at least `min_extent` (width, height) pixels large.

    Its sides are in the ratio `aspect` (width, height), as far as it fits into an image of `image_size`.
    """
    box = np.asarray(box)
    extent = np.minimum(np.multiply(aspect, np.divide(min_extent, aspect).max()), image_size)
    corner = ((box[:2] + box[2:] - extent) / 2).clip(0, np.subtract(image_size, extent))
    return np.concatenate([corner, corner + extent]).round().astype(int).tolist()


def build_crop_url(dataset: Dataset, image_index: int, region: Sequence[int], side: int = MAX_CROP_SIDE) -> str:
    """Return the URL of `region`, which is x1, y1, x2, y2 in original pixels, reduced to a longer side of `side`."""
    query = urlencode({"v": dataset.image_cache_tag, "box": ",".join(map(str, region)), "size": side})
    return f"{reverse('datasets:crop', args=[dataset.pk, image_index])}?{query}"


@require_safe
def serve_crop(request: HttpRequest, dataset_id: int, index: int) -> HttpResponse:
    dataset = get_object_or_404(Dataset, pk=dataset_id)
    box = request.GET.get("box", "")
    size = request.GET.get("size", str(MAX_CROP_SIDE))
    is_valid_query = re.fullmatch("([0-9]{1,9},){3}[0-9]{1,9}", box) and re.fullmatch("[1-9][0-9]{0,3}", size)
    if not is_valid_query or index >= len(dataset.load_base()):
        raise Http404
    jpeg = _encode_crop(dataset, index, list(map(int, box.split(","))), min(int(size), MAX_CROP_SIDE))
    return HttpResponse(jpeg, content_type="image/jpeg", headers={"Cache-Control": "private, max-age=86400"})


def _encode_crop(dataset: Dataset, image_index: int, region: Sequence[int], side: int) -> bytes:
    base = dataset.load_base()
    longer_side = max(region[2] - region[0], region[3] - region[1], 1)
    decoded = base.decode(image_index, min_side=int(base.sizes[image_index].max()) * side // longer_side)
    height, width = decoded.pixels.shape[:2]
    scaled_region = np.array(region) * width / decoded.width
    x1, y1, x2, y2 = scaled_region.clip(0, [width - 1, height - 1, width, height]).round().astype(int)
    return encode_jpeg(decoded.pixels[y1 : max(y2, y1 + 1), x1 : max(x2, x1 + 1)], longer_side=side)
