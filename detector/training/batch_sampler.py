"""The order of the training images."""

import functools

import numpy as np
from numpy.typing import NDArray

from detector.training.seeding import Stream, create_rng


class BatchSampler:
    """Shuffles each epoch. The last batch of an epoch wraps around to its start, so all batches have one size."""

    def __init__(self, images: NDArray[np.intp], batch_size: int, seed: int) -> None:
        self.batch_size = batch_size
        self.steps_per_epoch = -(-len(images) // batch_size)
        self._shuffle = functools.lru_cache(2)(lambda epoch: create_rng(seed, Stream.ORDER, epoch).permutation(images))

    def sample_images(self, step: int) -> list[int]:
        epoch, batch_index = divmod(step, self.steps_per_epoch)
        positions = range(batch_index * self.batch_size, (batch_index + 1) * self.batch_size)
        return list(self._shuffle(epoch).take(positions, mode="wrap").tolist())
