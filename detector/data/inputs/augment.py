"""Random augmentation of training images. Does not import torch."""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from detector.data.dataset import Dataset, Flag
from detector.data.preprocess import Pixels, compute_resized_size, resize, round_up_to_stride

# A box is ignored if its area in input pixels, or the fraction of it that is on the canvas, is below these.
MIN_BOX_AREA = 4.0
MIN_VISIBLE_FRACTION = 0.3
ZOOM_RANGE = (0.65, 1.4)
MAX_LOG_STRETCH = 0.15
MAX_SHIFT_PIXELS = 16
MAX_BRIGHTNESS_CHANGE = 0.25
MAX_CHANNEL_GAIN_CHANGE = 0.08
SATURATION_CHANGE_RANGE = (-0.7, 0.5)
MAX_CONTRAST_CHANGE = 0.3
MID_GRAY = 114
MIN_STRENGTH = 0.2
STRENGTH_RAMP_EPOCHS = 12
STRENGTH_DECAY_FRACTION = 0.2  # of the run
MAX_SOURCE_SCALE = 1.5  # Images are read at up to this multiple of the input size, because zoom enlarges them.


class Labels(NamedTuple):
    boxes: NDArray[np.float32]  # (n, 4) x1, y1, x2, y2
    classes: NDArray[np.int32]  # (n,)
    ignored: NDArray[np.bool_]  # (n,) whether the box is neither an object nor background


class Placement(NamedTuple):
    """The position of a full image on a canvas, in canvas pixels."""

    size: tuple[int, int]  # width, height
    corner: tuple[int, int]  # x, y of the top left
    is_flipped: bool


class Sample(NamedTuple):
    pixels: Pixels  # (H, W, 3) RGB
    labels: Labels  # in the coordinates of `pixels`
    placement: Placement | None = None


class AugmentationParams(NamedTuple):
    """The parameters that all images of one batch share."""

    image_size: int
    canvas_size: tuple[int, int]  # width, height
    strength: float  # of the standard scheme's zoom, stretch and colour changes, from 0 to 1
    allow_flip: bool = True  # whether an image may be flipped


def scale_labels(dataset: Dataset, image_index: int, longer_side: int) -> Labels:
    """Return an image's labels, scaled as for resizing its longer side to `longer_side` pixels."""
    boxes, classes, flags = dataset.truth(image_index)
    width, height = dataset.sizes[image_index].tolist()
    scales = np.divide(compute_resized_size(width, height, longer_side), (width, height), dtype=np.float32)
    return Labels(boxes * np.tile(scales, 2), classes, flags != Flag.NORMAL)


def read_sample(dataset: Dataset, image_index: int, max_side: int) -> Sample:
    """Read an image with its labels, reduced if its longer side exceeds `max_side` pixels."""
    width, height = dataset.sizes[image_index].tolist()
    longer_side = min(max_side, max(width, height))
    pixels = dataset.decode(image_index, min_side=longer_side).pixels
    pixels = resize(pixels, *compute_resized_size(width, height, longer_side))
    return Sample(pixels, scale_labels(dataset, image_index, longer_side))


def paste_on_canvas(
    sample: Sample, size: tuple[int, int], corner: tuple[int, int], canvas_size: tuple[int, int], flip: bool
) -> Sample:
    """Resize `sample` to `size`, optionally flip it, and paste its top left at `corner` of a black canvas.

    All pairs are x, y. Boxes outside the canvas are dropped.
    """
    source = resize(sample.pixels, *size)
    boxes = sample.labels.boxes * np.tile(np.divide(size, sample.pixels.shape[1::-1]), 2)
    if flip:
        source = np.asarray(cv2.flip(source, 1))
        boxes[:, [0, 2]] = size[0] - boxes[:, [2, 0]]
    x, y = corner
    width, height = canvas_size
    pixels = np.zeros((height, width, 3), np.uint8)
    visible = source[max(-y, 0) : max(height - y, 0), max(-x, 0) : max(width - x, 0)]
    pixels[max(y, 0) : max(y, 0) + visible.shape[0], max(x, 0) : max(x, 0) + visible.shape[1]] = visible

    boxes += (x, y, x, y)
    full_areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    clipped_boxes = boxes.clip(0, (width, height, width, height)).astype(np.float32)
    areas = (clipped_boxes[:, 2:] - clipped_boxes[:, :2]).prod(1)
    ignored = sample.labels.ignored | (areas < MIN_VISIBLE_FRACTION * full_areas) | (areas < MIN_BOX_AREA)
    keep = areas > 0
    labels = Labels(clipped_boxes[keep], sample.labels.classes[keep], ignored[keep])
    return Sample(pixels, labels, Placement(size, corner, flip))


def adjust_colors(sample: Sample, gains: NDArray[np.float64], saturation: float = 1, contrast: float = 1) -> Sample:
    """Scale the RGB channels by `gains` (3,), and the saturation and contrast by these factors."""
    channel_mix = contrast * np.diag(gains) @ (saturation * np.eye(3) + (1 - saturation) / 3)
    matrix = np.column_stack([channel_mix, np.full(3, (1 - contrast) * MID_GRAY)])
    return sample._replace(pixels=np.asarray(cv2.transform(sample.pixels, matrix)))


def apply_standard_scheme(sample: Sample, params: AugmentationParams, rng: np.random.Generator) -> Sample:
    """Zoom, stretch, shift, flip and recolour."""

    def draw_change(low: float, high: float) -> float:
        return params.strength * rng.uniform(low, high)

    zoom, stretch = np.exp([draw_change(*np.log(ZOOM_RANGE)), draw_change(-MAX_LOG_STRETCH, MAX_LOG_STRETCH)])
    width, height = compute_resized_size(
        sample.pixels.shape[1], sample.pixels.shape[0], round(params.image_size * zoom)
    )
    size = (max(1, round(width * stretch)), max(1, round(height / stretch)))
    margin = np.subtract(params.canvas_size, size)
    x, y = (margin * rng.random(2) + rng.uniform(-MAX_SHIFT_PIXELS, MAX_SHIFT_PIXELS, 2)).astype(int).tolist()
    sample = paste_on_canvas(sample, size, (x, y), params.canvas_size, rng.random() < 0.5 and params.allow_flip)
    brightness = 1 + draw_change(-MAX_BRIGHTNESS_CHANGE, MAX_BRIGHTNESS_CHANGE)
    gains = brightness + np.array([draw_change(-MAX_CHANNEL_GAIN_CHANGE, MAX_CHANNEL_GAIN_CHANGE) for _ in range(3)])
    saturation = 1 + draw_change(*SATURATION_CHANGE_RANGE)
    contrast = 1 + draw_change(-MAX_CONTRAST_CHANGE, MAX_CONTRAST_CHANGE)
    return adjust_colors(sample, gains, saturation, contrast)


def apply_thesis_scheme(sample: Sample, params: AugmentationParams, rng: np.random.Generator) -> Sample:
    """Crop to the batch's shape, shift, flip, recolour and blur, as in section 4.3.3 of the thesis."""
    source_size = np.array(sample.pixels.shape[1::-1])
    width, height = np.ceil(source_size * np.divide(params.canvas_size, source_size).max()).astype(int).tolist()
    margin = np.subtract(params.canvas_size, (width, height))
    x, y = ((margin * rng.random(2)).astype(int) + rng.integers(-MAX_SHIFT_PIXELS, MAX_SHIFT_PIXELS + 1, 2)).tolist()
    sample = paste_on_canvas(
        sample, (width, height), (x, y), params.canvas_size, rng.random() < 0.5 and params.allow_flip
    )
    pixels = adjust_colors(sample, rng.uniform(0.9, 1.1, 3)).pixels
    if rng.random() < 0.05:
        pixels = np.asarray(cv2.cvtColor(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB))
    if rng.random() < 0.5:
        pixels = np.asarray(cv2.GaussianBlur(pixels, (0, 0), rng.uniform(0.01, 1)))
    return sample._replace(pixels=pixels)


def pad_to_square(sample: Sample, params: AugmentationParams, rng: np.random.Generator) -> Sample:
    """Resize and pad, with no random change."""
    size = compute_resized_size(sample.pixels.shape[1], sample.pixels.shape[0], params.image_size)
    return paste_on_canvas(sample, size, (0, 0), (params.image_size, params.image_size), flip=False)


SCHEMES: dict[str, Callable[[Sample, AugmentationParams, np.random.Generator], Sample]] = {
    "standard": apply_standard_scheme,
    "thesis": apply_thesis_scheme,
    "none": pad_to_square,
}


def compute_augmentation_strength(epoch: float, progress: float) -> float:
    """Return the augmentation strength, from `MIN_STRENGTH` to 1.

    It rises with `epoch`, as images repeat, and decays as `progress` reaches 1, so that the run ends on real images.
    """
    return min(1, MIN_STRENGTH + epoch / STRENGTH_RAMP_EPOCHS, MIN_STRENGTH + (1 - progress) / STRENGTH_DECAY_FRACTION)


class Augmenter:
    """Applies one of `SCHEMES`, on a canvas that has the median shape of the dataset's training images."""

    def __init__(self, dataset: Dataset, scheme: str, image_size: int, horizontal_flip: bool) -> None:
        self.scheme = scheme
        self.image_size = image_size
        self.horizontal_flip = horizontal_flip
        sizes = dataset.sizes[dataset.indices("train")]
        width, height = np.median(sizes / sizes.max(1, keepdims=True), 0) * image_size
        self.median_canvas_size = (round_up_to_stride(round(width)), round_up_to_stride(round(height)))
        self.max_source_side = round(image_size * MAX_SOURCE_SCALE)

    def sample_params(self, rng: np.random.Generator, strength: float = 1) -> AugmentationParams:
        """Draw the parameters for one batch."""
        if self.scheme != "thesis":
            return AugmentationParams(self.image_size, self.median_canvas_size, strength)
        # At 608 px these are the thesis's 352 to 608. Images are cropped to fill the canvas, so objects are about as
        # large as in a full image at `image_size`.
        width, height = (
            round_up_to_stride(round(self.image_size * cells / 19)) for cells in rng.integers(11, 20, 2).tolist()
        )
        return AugmentationParams(self.image_size, (width, height), strength)

    def __call__(self, sample: Sample, params: AugmentationParams, rng: np.random.Generator) -> Sample:
        return SCHEMES[self.scheme](sample, params._replace(allow_flip=params.allow_flip and self.horizontal_flip), rng)


def sample_previews(
    dataset: Dataset, augmenter: Augmenter, count: int, seed: int
) -> list[tuple[Pixels, NDArray[np.float32], NDArray[np.int32]]]:
    """Augment one random training image `count` times, and return the pixels, boxes and labels of each result."""
    rng = np.random.default_rng(seed)
    source = read_sample(dataset, int(rng.choice(dataset.indices("train"))), augmenter.max_source_side)
    samples = [augmenter(source, augmenter.sample_params(rng), rng) for _ in range(count)]
    return [(pixels, boxes[~ignored], labels[~ignored]) for pixels, (boxes, labels, ignored), _ in samples]
