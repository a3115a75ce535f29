"""The public Python interface for detection."""

import os
import textwrap
from collections import deque
from collections.abc import Callable, Collection, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from typing import Self

import numpy as np

from detector.data.images import Image
from detector.errors import InputError
from detector.inference.backend import Backend
from detector.inference.loading import PrecisionOption, RuntimeOption, load_pipeline
from detector.inference.options import resolve_options
from detector.inference.pipeline import Pipeline
from detector.inference.preprocess import PreprocessedImage, Source, open_source, preprocess_source
from detector.inference.result import Result
from detector.model_card import ModelCard
from detector.run_directory import find_model_file


class Detector:
    """A trained model, ready to detect. Threads may share one."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline

    @classmethod
    def load(
        cls,
        run: str | os.PathLike[str],
        *,
        device: str = "auto",
        runtime: RuntimeOption = "auto",
        precision: PrecisionOption = "auto",
        threads: int | None = None,
    ) -> Self:
        """Load a run directory, a model file or "builtin:voc".

        A GPU runs PyTorch. A CPU runs OpenVINO on `threads` threads, by default one for each core. On a CPU, the
        precision "auto" is the one that the model was scored in, or float32 if the CPU lacks it. On a GPU it is
        float16, checked against float32.
        """
        return cls(load_pipeline(find_model_file(os.fspath(run)), device, runtime, precision, threads))

    @property
    def card(self) -> ModelCard:
        return self.pipeline.card

    @property
    def classes(self) -> list[str]:
        return self.card.classes

    @property
    def backend(self) -> Backend:
        return self.pipeline.backend

    @property
    def runtime_name(self) -> str:
        """Return a description for users, such as "OpenVINO, float32" or "PyTorch, cuda:0, float16"."""
        parts = [self.backend.name, self.backend.precision]
        if self.backend.device != "cpu":
            parts.insert(1, self.backend.device)
        if encoder := self.pipeline.encoder:
            parts.append(f"transformer in {'bfloat16' if encoder.bfloat16 else 'float32'}")
        return ", ".join(parts)

    def with_feature_cache(self) -> Detector:
        """Return a detector that writes its frozen encoder's features to the disk cache, for images that recur."""
        return Detector(replace(self.pipeline, store_features=True))

    def warm_up(self) -> None:
        """Do the one-time work that would otherwise delay the first images."""
        if self.pipeline.encoder:
            self.detect(np.zeros((self.card.image_size, self.card.image_size, 3), np.uint8), tile=0)
        else:
            self.backend.warm_up()

    def detect(
        self,
        source: Source,
        min_score: float | None = None,
        *,
        tile: int | None = None,
        multi_label: bool | None = None,
        classes: Iterable[str | int] | str | int | None = None,
        name: str | None = None,
    ) -> Result:
        """Detect objects in a file, a file's bytes, a PIL image, or an RGB uint8 array of height x width x 3.

        min_score: defaults to the model's threshold.
        tile: splits the image into overlapping windows, in which this many pixels become the model's input size. It
            defaults to the model's value, and 0 disables tiling.
        multi_label: gives an object a box for each class that reaches `min_score`, instead of one box. By default it
            is on only for `min_score` below 0.01, as used to compute AP.
        classes: keeps only these classes, each a name or an index into the model's `classes`.
        name: replaces the path in the result and in errors.
        """
        options = resolve_options(self.card, min_score, tile, multi_label)
        excluded_classes = self.list_excluded_classes(classes)
        with preprocess_source(source, self.card, options.tile, name) as image:
            [result] = self.pipeline.run_images([image], options)
        return self._attach_source(result.drop_classes(excluded_classes), source)

    def detect_many(
        self,
        sources: Iterable[Source],
        min_score: float | None = None,
        on_error: Callable[[InputError], None] | None = None,
        *,
        tile: int | None = None,
        multi_label: bool | None = None,
        classes: Iterable[str | int] | str | int | None = None,
    ) -> Generator[Result]:
        """Yield the result of `detect` for each source, in order. Decoding overlaps with batched inference.

        An unreadable image raises InputError, or is passed to `on_error` and skipped.
        """
        options = resolve_options(self.card, min_score, tile, multi_label)
        excluded_classes = self.list_excluded_classes(classes)
        job_size = len(sources) if isinstance(sources, Collection) else None
        pending_sources = deque[Source | None]()

        def record_sources() -> Iterator[Source]:
            for source in sources:
                # A result must not keep an image of a stream in memory.
                pending_sources.append(source if job_size or isinstance(source, str | os.PathLike) else None)
                yield source

        with closing(self.pipeline.run_stream(record_sources(), options, job_size)) as outcomes:
            for outcome in outcomes:
                source = pending_sources.popleft()
                if isinstance(outcome, Result):
                    result = outcome.drop_classes(excluded_classes)
                    yield result if source is None else self._attach_source(result, source)
                elif on_error:
                    on_error(outcome)
                else:
                    raise outcome

    def list_excluded_classes(self, classes: Iterable[str | int] | str | int | None) -> set[str]:
        """Return the names of the model's classes that the `classes` argument of `detect` omits."""
        if classes is None:
            return set()
        excluded_classes = set(self.classes)
        for entry in [classes] if isinstance(classes, str) or not isinstance(classes, Iterable) else classes:
            if isinstance(entry, int | np.integer) and 0 <= entry < len(self.classes):
                excluded_classes.discard(self.classes[entry])
            elif isinstance(entry, str) and entry in self.classes:
                excluded_classes.discard(entry)
            else:
                names = textwrap.shorten(", ".join(self.classes), 300, placeholder=" ...")
                raise InputError(f"classes: the model has no class {entry!r}. Its classes are {names}")
        return excluded_classes

    def preprocess(self, source: Source, name: str | None = None, tile: int | None = None) -> PreprocessedImage:
        """Return the windows that `detect` would run."""
        with preprocess_source(source, self.card, resolve_options(self.card, tile=tile).tile, name) as image:
            return image

    def read_image(self, source: Source, name: str | None = None, min_side: int | None = None) -> Image:
        """Decode `source` as `detect` does. `min_side` allows downscaling to that longer side."""
        with open_source(source, self.card, name, min_side) as image:
            return image

    def _attach_source(self, result: Result, source: Source) -> Result:
        return replace(result, read_pixels=lambda: self.read_image(source).pixels)
