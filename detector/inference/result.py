"""The result type of `Detector`."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from detector.data.images import encode_jpeg
from detector.data.preprocess import Pixels
from detector.detections import Detections
from detector.errors import InputError
from detector.inference.drawing import draw_detections

if TYPE_CHECKING:
    import supervision

NOTEBOOK_MAX_SIDE = 1600


class _DetectionFields(NamedTuple):
    label: str
    score: float
    box: tuple[float, float, float, float]  # x1, y1, x2, y2 in pixels of the upright original image
    predictor: int


class Detection(_DetectionFields):
    """One detection, which unpacks to label, score, box and predictor. `track_id` is an attribute only."""

    track_id: int | None = None  # set in a tracked video, once the track is confirmed


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """The detections in one image, highest score first. Iteration yields each `Detection`."""

    image: str | None
    width: int
    height: int
    arrays: Detections
    classes: Sequence[str]
    limit_score: float | None = None  # if the detection limit dropped boxes, the highest score that one may have had
    suggested_tile: int | None = None  # set if the image was downscaled so far that objects may have been lost
    read_pixels: Callable[[], Pixels] | None = field(default=None, kw_only=True)  # decodes the image again
    track_ids: NDArray[np.int64] | None = field(default=None, kw_only=True)  # (n,) if tracked; 0 means unconfirmed

    @property
    def limit_reached(self) -> bool:
        """Return whether the detection limit dropped boxes that reach the threshold."""
        return self.limit_score is not None

    @cached_property
    def detections(self) -> list[Detection]:
        rows = zip(*(column.tolist() for column in self.arrays), strict=True)
        detections = [
            Detection(self.classes[label], score, tuple(box), predictor) for box, score, label, predictor in rows
        ]
        if self.track_ids is not None:
            for detection, track_id in zip(detections, self.track_ids.tolist(), strict=True):
                detection.track_id = track_id or None
        return detections

    def __iter__(self) -> Iterator[Detection]:
        return iter(self.detections)

    def __len__(self) -> int:
        return len(self.arrays.scores)

    def __repr__(self) -> str:
        return f"<Result: {len(self)} detections in {self.image or 'an image'}, {self.width} x {self.height}>"

    def drop_classes(self, classes: Collection[str]) -> Result:
        dropped_labels = [label for label, name in enumerate(self.classes) if name in classes]
        return self.filter_rows(~np.isin(self.arrays.labels, dropped_labels)) if dropped_labels else self

    def filter_rows(self, mask: NDArray[np.bool_]) -> Result:
        """Return the detections for which the (n,) `mask` is true."""
        track_ids = None if self.track_ids is None else self.track_ids[mask]
        return replace(self, arrays=self.arrays.take(mask), track_ids=track_ids)

    def to_supervision(self) -> supervision.Detections:
        """Return a copy for the `supervision` package. A detection without a confirmed track has `tracker_id` -1."""
        try:
            import supervision
        except ModuleNotFoundError as error:
            if error.name != "supervision":
                raise
            raise ModuleNotFoundError("to_supervision() needs `pip install supervision`", name=error.name) from None
        return supervision.Detections(
            xyxy=self.arrays.boxes.copy(),
            confidence=self.arrays.scores.copy(),
            class_id=self.arrays.labels.copy(),
            tracker_id=None if self.track_ids is None else np.where(self.track_ids > 0, self.track_ids, -1),
            data={"class_name": np.array(self.classes)[self.arrays.labels], "predictor": self.arrays.predictors.copy()},
        )

    def draw(self, pixels: Pixels | None = None) -> PIL.Image.Image:
        """Return the image with its boxes and captions. A result from a video or a stream of arrays needs `pixels`."""
        if pixels is None:
            if self.read_pixels is None:
                raise InputError("this result does not keep its image; pass `pixels` to draw()")
            pixels = self.read_pixels()
        annotated = pixels.copy()
        draw_detections(annotated, self.arrays, self.classes, self.track_ids)
        return PIL.Image.fromarray(annotated)

    def _repr_jpeg_(self) -> bytes | None:
        """Return the JPEG that a notebook displays."""
        if self.read_pixels is None:
            return None
        return encode_jpeg(np.asarray(self.draw()), longer_side=NOTEBOOK_MAX_SIDE, quality=92)

    def as_dict(self) -> dict[str, Any]:
        """Return one line of `immlab detect --json`."""
        detections: list[dict[str, Any]] = [
            {
                "label": label,
                "score": _round_down(score),
                "box": [round(edge, 2) for edge in box],
                "predictor": predictor,
            }
            for label, score, box, predictor in self
        ]
        if self.track_ids is not None:
            for entry, detection in zip(detections, self, strict=True):
                entry["track_id"] = detection.track_id
        fields: dict[str, Any] = {
            "image": self.image,
            "width": self.width,
            "height": self.height,
            "detections": detections,
        }
        if self.limit_score is not None:
            fields |= {"limit_reached": True, "limit_score": _round_down(self.limit_score)}
        if self.suggested_tile:
            fields["suggested_tile"] = self.suggested_tile
        return fields


def _round_down(score: float) -> float:
    """Round to 4 decimals so that filtering the JSON by a threshold equals detecting with that threshold."""
    return int(score * 1e4) / 1e4
