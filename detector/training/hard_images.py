"""Tracks the recent loss of each training image, and reports the images where it is highest."""

from collections.abc import Sequence
from typing import override

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from detector.data.dataset import Dataset
from detector.data.inputs.tiles import TiledDataset
from detector.events import HardImage, HardImagesEvent, LossPart
from detector.progress import Throttle
from detector.training.hooks import Hook, RunContext
from detector.training.loaders import TrainLoader
from detector.training.train_step import StepMetrics

HARD_IMAGE_COUNT = 12
REPORT_SECONDS = 5
# The factor on an image's earlier losses each time that it is trained on. It averages over about four epochs.
LOSS_DECAY = 0.75
# The baseline is a moving average over about this many images.
BASELINE_IMAGE_COUNT = 64


class ImageLossTable:
    """A moving average of each image's loss, relative to the mean loss at the time.

    The loss falls during training, so absolute values would rank the images by when they were last trained on. Each
    `LossPart` has its own mean, or the box loss would hide the much smaller loss on an object that has no label.
    """

    def __init__(self, image_count: int, state: dict[str, Tensor]) -> None:
        """`state` may contain a result of `get_state`."""
        # A row holds decayed sums: one for each LossPart, and then one of the weights.
        column_count = len(LossPart) + 1
        self._sums = state.get("image_losses/sums", torch.zeros(image_count, column_count)).numpy().copy()
        self._baseline = state.get("image_losses/baseline", torch.zeros(column_count).double()).numpy().copy()

    def get_state(self) -> dict[str, Tensor]:
        return {
            "image_losses/sums": torch.from_numpy(self._sums),
            "image_losses/baseline": torch.from_numpy(self._baseline),
        }

    def add_batch(self, images: NDArray[np.intp], losses: NDArray[np.float64]) -> None:
        """Add the (B, 3) `losses` of `images`. A batch with a loss that is not finite is skipped."""
        if not np.isfinite(losses).all():
            return
        rows = np.column_stack([losses, np.ones(len(images))])
        self._baseline = self._baseline * np.exp(-len(images) / BASELINE_IMAGE_COUNT) + rows.sum(0)
        means = (self._baseline / self._baseline[-1]).clip(min=np.finfo(np.float32).tiny)
        self._sums[images] = LOSS_DECAY * self._sums[images] + rows / means

    def compute_losses(self) -> NDArray[np.float32]:
        """Return the (N, 3) relative losses, with 0 for an image that has not been trained on."""
        return np.asarray(self._sums[:, :-1] / self._sums[:, -1:].clip(min=1))


def map_to_source_images(dataset: Dataset, source: Dataset) -> NDArray[np.intp]:
    """Return the (N,) index in `source` of each image of `dataset`, or -1 for one that only a teacher has labelled.

    `dataset` is `source`, with the copies of its images that `add_pseudo_labels` appends.
    """
    if dataset is source:
        return np.arange(len(source))
    indices_by_file = {source.files[index]: index for index in source.indices("train").tolist()}
    return np.array([indices_by_file.get(file, -1) for file in dataset.files], np.intp)


def select_hard_images(
    losses: NDArray[np.float32], dataset: Dataset, source_indices: NDArray[np.intp], source_files: Sequence[str]
) -> list[HardImage]:
    """Return the source images whose loss in any `LossPart` is the most standard deviations above that part's mean.

    The parts differ in spread, so without this scaling one of them would fill the list. A tiled image is ranked by its
    hardest tile. `losses` (N, 3) and `source_indices` (N,) have a row for each image or tile of `dataset`.
    """
    rows = np.flatnonzero(losses.any(1) & (source_indices >= 0))
    if not len(rows):
        return []
    z_scores = (losses[rows] - losses[rows].mean(0)) / losses[rows].std(0).clip(min=1e-6)
    max_z_scores = z_scores.max(1)
    # This many rows always include HARD_IMAGE_COUNT different images, so only they need sorting.
    candidate_count = min(len(rows), HARD_IMAGE_COUNT * int(np.bincount(source_indices[rows]).max()))
    candidates = np.argpartition(-max_z_scores, candidate_count - 1)[:candidate_count]
    hard_images: dict[int, HardImage] = {}
    for position in candidates[np.argsort(-max_z_scores[candidates], kind="stable")]:
        row = rows[position]
        image = int(source_indices[row])
        if image not in hard_images and len(hard_images) < HARD_IMAGE_COUNT:
            part_index = z_scores[position].argmax()
            hard_images[image] = HardImage(
                image=image,
                file=source_files[image],
                part=list(LossPart)[part_index].value,
                loss=round(float(losses[row, part_index]), 3),
                tile=dataset.regions[row].tolist() if isinstance(dataset, TiledDataset) else None,
            )
    return list(hard_images.values())


class HardImagesHook(Hook):
    """`source` is the user's dataset, and `source_indices` is the result of `map_to_source_images` before tiling."""

    def __init__(
        self,
        context: RunContext,
        loader: TrainLoader,
        table: ImageLossTable,
        source: Dataset,
        source_indices: NDArray[np.intp],
    ) -> None:
        self._context = context
        self._loader = loader
        self._table = table
        self._files = source.files
        self._source_indices = source_indices
        if isinstance(loader.dataset, TiledDataset):
            self._source_indices = source_indices[loader.dataset.source_indices]
        self._throttle = Throttle(REPORT_SECONDS)
        self._pending: dict[int, Tensor] = {}  # by step

    @override
    def after_step(self, metrics: StepMetrics) -> None:
        self._pending[self._context.state.step] = metrics.image_losses

    @override
    def flush(self) -> None:
        if not self._pending:
            return
        sampler = self._loader.sampler
        losses = np.zeros((len(self._pending), sampler.batch_size, len(LossPart)))
        losses[:, self._loader.rank_slice] = torch.stack(list(self._pending.values())).cpu().numpy()
        for step, batch_losses in zip(self._pending, self._context.group.reduce_sum(losses), strict=True):
            self._table.add_batch(np.array(sampler.sample_images(step)), batch_losses)
        self._pending = {}
        if self._throttle.should_report():
            self.report_images()

    @override
    def on_stop(self) -> None:
        self.report_images()

    @override
    def after_train(self) -> None:
        self.report_images()

    def report_images(self) -> None:
        if self._context.log:
            losses = self._table.compute_losses()
            images = select_hard_images(losses, self._loader.dataset, self._source_indices, self._files)
            self._context.emit(HardImagesEvent(images=images))
