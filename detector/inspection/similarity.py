"""Finds the training images and boxes that look most like a given one, by pooled features of a frozen transformer."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from detector.data.dataset import Dataset, Flag, Progress, ignore_progress
from detector.data.preprocess import resize_and_pad
from detector.device import select_inference_precision
from detector.errors import InputError
from detector.inference.encoder import FrozenEncoder
from detector.model_card import ModelCard
from detector.prefetch import prefetch
from detector.recipe import build_recipe
from detector.specs import NetworkSpec, derive_network_values
from detector.storage import replace_atomically

if TYPE_CHECKING:
    from detector.model.network import Network

Vectors = NDArray[np.float32]

DEFAULT_IMAGE_SIZE = 448
DEFAULT_PATCH_COUNT = 28
# A larger training set is sampled evenly, which bounds the job's time and the index's memory.
MAX_INDEXED_IMAGES = 10_000
MAX_INDEXED_BOXES = 200_000
BASELINE_SAMPLE_SIZE = 200


class EncoderSettings(msgspec.Struct, frozen=True):
    """What determines the features. `digest` names them in the cache, and is empty until the weights were loaded."""

    backbone: str  # a timm name or a weights file
    image_size: int = DEFAULT_IMAGE_SIZE
    patches: int = DEFAULT_PATCH_COUNT
    precision: str = "bfloat16"
    digest: str = ""


def choose_encoder_settings(card: ModelCard | None) -> EncoderSettings:
    """Return the model's settings if it has the frozen transformer of `accurate`, whose features are then cached."""
    backbone = build_recipe("accurate").backbone
    if card and card.encoder and card.network.backbone_name == backbone and not card.tile:
        return EncoderSettings(backbone, card.image_size, card.network.patches, card.encoder_detects_in)
    return EncoderSettings(backbone)


class Embedder:
    """Computes one vector for an image or a box: the mean of the patch features, weighted by their area within it."""

    def __init__(self, settings: EncoderSettings, progress: Progress = ignore_progress) -> None:
        network = None
        if not settings.digest:
            network, digest = _load_pretrained_network(settings, progress)
            settings = msgspec.structs.replace(settings, digest=digest)
        self.settings = settings
        bfloat16 = select_inference_precision("cpu", settings.precision) == "bfloat16"
        self.encoder = FrozenEncoder(
            settings.digest, lambda: network or _load_pretrained_network(settings, progress)[0], bfloat16
        )

    def embed_boxes(self, dataset: Dataset, image: int, boxes: Vectors, job_size: int | None = 1) -> Vectors:
        """Return (1 + n, C) vectors: that of the whole image, and then those of the (n, 4) `boxes`."""
        decoded = dataset.decode(image, min_side=self.settings.image_size)
        size = decoded.width, decoded.height
        canvas, scale = resize_and_pad(decoded.pixels, self.settings.image_size, original=size)
        features = self.encoder.encode(canvas, store=True, job_size=job_size)
        canvas_fractions = np.tile(np.divide(scale, canvas.shape[1::-1]), 2)
        return pool_features(features, np.vstack([[0, 0, *size], boxes]) * canvas_fractions)


def pool_features(features: NDArray[np.floating], boxes: NDArray[np.floating]) -> Vectors:
    """Return the (n, C) means of (h, w, C) `features` within (n, 4) `boxes`, given as fractions of the feature map."""

    def compute_weights(bounds: NDArray[np.floating], cell_count: int) -> Vectors:
        starts = (bounds[:, :1] * cell_count).clip(0, cell_count - 1e-3)
        ends = np.maximum(bounds[:, 1:] * cell_count, starts + 1e-3)
        overlaps = np.diff(np.arange(cell_count + 1).clip(starts, ends))
        return (overlaps / overlaps.sum(axis=1, keepdims=True)).astype(np.float32)

    height, width, channel_count = features.shape
    row_weights = compute_weights(boxes[:, 1::2], height)
    column_weights = compute_weights(boxes[:, ::2], width)
    weights = (row_weights[:, :, None] * column_weights[:, None]).reshape(len(boxes), height * width)
    return weights @ features.reshape(-1, channel_count).astype(np.float32)


class Neighbours(NamedTuple):
    rows: NDArray[np.intp]  # (k,) rows of the table, the most similar first
    similarities: Vectors  # (k,) cosine similarities
    # The fraction of training items whose nearest neighbour is less similar than the query's, or None if unknown.
    percentile: float | None


@dataclass(frozen=True)
class VectorTable:
    """The vectors of the training images, or of their boxes."""

    images: NDArray[np.int64]  # (n,) index into the dataset
    box_rows: NDArray[np.int64]  # (n,) row of the dataset's box columns, or -1 for a whole image
    vectors: NDArray[np.floating]  # (n, C) of unit length, after subtracting `mean`
    mean: Vectors  # (C,) is common to the whole dataset, and would make all similarities high
    baseline: Vectors  # for a sample of rows, the similarity of the nearest row outside its group of related images

    @classmethod
    def build(
        cls, images: NDArray[np.int64], box_rows: NDArray[np.int64], vectors: Vectors, group_ids: NDArray[np.int32]
    ) -> VectorTable:
        """Build the table from raw `vectors`. `group_ids` has an entry for each image of the dataset."""
        mean = vectors.sum(axis=0) / np.float32(max(len(vectors), 1))
        vectors = _normalize(vectors - mean)
        groups = group_ids[images]
        sample = _sample_evenly(np.arange(len(images)), BASELINE_SAMPLE_SIZE)
        similarities = vectors[sample] @ vectors.T
        similarities[groups[sample, None] == groups] = -np.inf
        nearest = similarities.max(axis=1, initial=-np.inf)
        return cls(images, box_rows, vectors.astype(np.float16), mean, nearest[np.isfinite(nearest)])

    def find_neighbours(self, vector: Vectors, count: int, excluded_image: int = -1) -> Neighbours:
        """Return the `count` rows that are nearest to a raw (C,) `vector`, other than those of `excluded_image`."""
        candidate_rows = np.flatnonzero(self.images != excluded_image)
        similarities = np.einsum("nc,c->n", self.vectors, _normalize(vector - self.mean), dtype=np.float32)
        rows = candidate_rows[np.argsort(-similarities[candidate_rows], kind="stable")[:count]]
        has_percentile = len(rows) and len(self.baseline)
        percentile = float((self.baseline < similarities[rows[0]]).mean()) if has_percentile else None
        return Neighbours(rows, similarities[rows], percentile)


class SimilarityIndex(NamedTuple):
    settings: EncoderSettings
    images: VectorTable
    boxes: VectorTable


def build_index(dataset: Dataset, settings: EncoderSettings, progress: Progress = ignore_progress) -> SimilarityIndex:
    """Embed the labelled images of `train` and their boxes, apart from difficult boxes and crowds."""
    images = dataset.indices("train")
    if not len(images):
        raise InputError("The dataset has no labelled images in train, so there is nothing to search.")
    box_count = max(int(np.diff(dataset.offsets)[images].sum()), 1)
    images = _sample_evenly(images, min(MAX_INDEXED_IMAGES, max(len(images) * MAX_INDEXED_BOXES // box_count, 1)))
    box_images = dataset.compute_box_images()
    box_rows = np.flatnonzero(np.isin(box_images, images) & (dataset.flags == Flag.NORMAL))
    embedder = Embedder(settings, progress)

    def embed_image(image: int) -> Vectors:
        truth = dataset.truth(image)
        return embedder.embed_boxes(dataset, image, truth.boxes[truth.flags == Flag.NORMAL], len(images))

    parts = []
    for future in prefetch(embed_image, images.tolist(), embedder.encoder.concurrency):
        parts.append(future.result())
        progress("Computing features", len(parts), len(images))
    image_vectors = np.stack([part[0] for part in parts])
    box_vectors = np.concatenate([part[1:] for part in parts])
    return SimilarityIndex(
        embedder.settings,
        VectorTable.build(images, np.full(len(images), -1), image_vectors, dataset.group_ids),
        VectorTable.build(box_images[box_rows], box_rows, box_vectors, dataset.group_ids),
    )


def save_index(index: SimilarityIndex, file: Path) -> None:
    columns = {f"images_{name}": column for name, column in vars(index.images).items()}
    columns |= {f"boxes_{name}": column for name, column in vars(index.boxes).items()}
    with replace_atomically(file) as temporary_file:
        np.savez(temporary_file, settings=msgspec.json.encode(index.settings).decode(), **columns)


def load_index(file: Path) -> SimilarityIndex:
    with np.load(file) as archive:
        tables = (
            VectorTable(*(archive[f"{prefix}_{column.name}"] for column in fields(VectorTable)))
            for prefix in ("images", "boxes")
        )
        return SimilarityIndex(msgspec.json.decode(str(archive["settings"]), type=EncoderSettings), *tables)


def _normalize(vectors: Vectors) -> Vectors:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-6), np.float32)


def _sample_evenly(values: NDArray[np.int64], max_count: int) -> NDArray[np.int64]:
    return values[np.linspace(0, len(values) - 1, min(len(values), max_count)).round().astype(np.intp)]


def _load_pretrained_network(settings: EncoderSettings, progress: Progress) -> tuple[Network, str]:
    """Return an `accurate` network in which only the transformer has trained weights, and the transformer's digest."""
    from detector.model.network import Network
    from detector.model.pretrained import build_backbone, find_weights, get_normalization
    from detector.model.transformer import TransformerBackbone

    recipe = build_recipe("accurate")
    name, weights_file = find_weights(settings.backbone, progress)
    detail_name = recipe.detail_backbone or ""
    values = derive_network_values(dict(recipe)) | get_normalization(detail_name)
    values |= {"backbone_name": name, "detail_name": detail_name, "width": 16, "strides": (16,)}
    spec = NetworkSpec(**values | {"image_size": settings.image_size, "patches": settings.patches})
    backbone = build_backbone(spec, {name: weights_file})
    assert isinstance(backbone, TransformerBackbone)
    return Network(spec, 1, backbone).eval().requires_grad_(False), backbone.encoder.compute_digest()
