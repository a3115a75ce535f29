"""The one validated description of a training run. Forms, options, the API and the reference page all read it."""

import difflib
import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator
from pydantic_core import ErrorDetails, PydanticCustomError

from detector.device import DEVICE_SYNTAX, parse_device
from detector.errors import ErrorCode, InputError
from detector.recipe.matcher_names import BUILT_IN_MATCHERS, is_custom

ANCHOR_MATCHERS = ("argmax", "bipartite", "box-center")
# Settings that name a file or directory other than a backbone's weights.
INPUT_PATH_SETTINGS = ("start_from", "teacher", "unlabelled")
# Messages that replace pydantic's own, by its error type.
ERROR_MESSAGES = {
    "too_short": "cannot be empty",
    "string_too_short": "cannot be empty",
    "string_too_long": "is too long",
    "int_parsing": "must be a whole number",
    "int_from_float": "must be a whole number",
    "float_parsing": "must be a number",
    "bool_parsing": "must be true or false",
    "tuple_type": "must be a list, such as 16,32",
}


def _define_setting(default: Any, group: str, description: str, examples: Sequence[str] = (), **limits: Any) -> Any:
    extra: dict[str, Any] = {"group": group} | ({"examples": list(examples)} if examples else {})
    return Field(default, description=description, json_schema_extra=extra, **limits)


def _make_conflict_error(key: str, reason: str) -> PydanticCustomError:
    return PydanticCustomError("conflict", "{reason}", {"key": key, "reason": reason})


class Recipe(BaseModel):
    """The requested settings, whose defaults are the `default` recipe. None is `auto`: `plan` chooses the value."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, str_strip_whitespace=True)

    minutes: float | None = _define_setting(
        None, "Budget", "Wall-clock budget for all of training. The schedule fits itself to it.", gt=0, le=100_000
    )
    epochs: int | None = _define_setting(
        None, "Budget", "Passes over the training images. With minutes, the first limit ends the run.", ge=1, le=100_000
    )
    patience: int | None = _define_setting(
        None, "Budget", "Stop after this many epochs, and 200 steps, without a lower validation loss.", ge=1, le=1000
    )
    device: str = _define_setting("auto", "Budget", "auto, cpu, cuda or cuda:N. auto takes a GPU when there is one.")
    processes: int = _define_setting(1, "Budget", "GPUs, or CPU processes, that share each batch.", ge=1, le=64)
    seed: int = _define_setting(
        0, "Budget", "Seeds the weights, the data order and the matching, separately.", ge=0, lt=2**32
    )

    matcher: str = _define_setting(
        "imm",
        "Matching",
        "How ground-truth boxes are assigned. imm samples from IoUs, tal and simota rank by score and IoU, and the "
        "others use anchor boxes. package.module:Name is a matcher of your own.",
        examples=BUILT_IN_MATCHERS,
        max_length=200,
    )
    predictors: int = _define_setting(6, "Matching", "P, the predictors in each grid cell.", ge=1, le=64)
    inflation: int = _define_setting(
        3, "Matching", "I, how often the IoUs are sharpened. Higher values make predictors specialise.", ge=0, le=10
    )
    power: float = _define_setting(2.0, "Matching", "r, the exponent of each inflation.", ge=1, le=10)
    candidates: Literal["center", "neighbors", "all"] = _define_setting(
        "neighbors", "Matching", "The cells that compete for a box: its centre cell, the 3 x 3 around it, or all."
    )
    matches: int = _define_setting(
        8, "Matching", "Predictions sampled for each ground-truth box, without replacement.", ge=1, le=64
    )
    teach_drawn: bool = _define_setting(
        False, "Matching", "With an independent head, a sampled prediction is a positive even below an IoU of 0.5."
    )
    anchors: Literal["kmeans", "faster-rcnn"] | None = _define_setting(
        None, "Matching", "Shapes for an anchor matcher: clustered from your boxes, or the nine of Faster R-CNN."
    )

    architecture: Literal["single-stage", "faster-rcnn"] = _define_setting(
        "single-stage", "Network", "Predict from the grid, or propose regions and then classify them."
    )
    backbone: str = _define_setting(
        "mobilenetv3_large_100.ra_in1k",
        "Network",
        "A pretrained timm model by name, or its .safetensors weights file.",
        min_length=1,
        max_length=4096,
    )
    detail_backbone: str | None = _define_setting(
        None,
        "Network",
        "Makes backbone a vision transformer, and names a convolutional network that adds fine detail to it.",
        max_length=4096,
    )
    patches: int | None = _define_setting(
        None,
        "Network",
        "The transformer's patches along an image's longer side. Its time grows as their square.",
        ge=4,
        le=128,
    )
    start_from: str | None = _define_setting(
        None, "Network", "A run directory or model file to fine-tune from. Its classes may differ.", max_length=4096
    )
    trainable_blocks: int | None = _define_setting(
        None, "Network", "How many of the backbone's last blocks learn. 0 freezes it.", ge=0, le=1000
    )
    neck: Literal["pyramid", "separable"] = _define_setting(
        "pyramid", "Network", "Fuse coarse features into fine ones, or put one separable convolution on each map."
    )
    width: int | None = _define_setting(None, "Network", "Channels in the neck.", ge=16, le=2048)
    strides: Annotated[tuple[Literal[8, 16, 32], ...], Field(min_length=1)] | None = _define_setting(
        None, "Network", "Cell sizes in pixels of the grids that predict, such as 16,32."
    )
    head: Literal["gated", "independent"] = _define_setting(
        "gated", "Network", "gated blends a cell's predictors into one box; independent outputs a box for each."
    )
    reach: float = _define_setting(
        0.2,
        "Network",
        "How far a box may differ from its predictor's learned size: 0.2 is 20%, 0 no limit.",
        ge=0,
        le=10,
    )
    edge_passes: int = _define_setting(
        2, "Network", "The passes in which a gated head refines each box's edges.", ge=0, le=4
    )
    consensus: bool = _define_setting(
        True, "Network", "A gated head averages each box with those of neighbouring cells that agree with it."
    )
    nms_iou: float = _define_setting(
        0.55, "Network", "The IoU above which NMS suppresses the less confident box of a class.", gt=0, lt=1
    )

    image_size: int | None = _define_setting(
        None, "Data", "The longer side of the network's input, a multiple of 32.", ge=64, le=2048, multiple_of=32
    )
    tile: int | None = _define_setting(
        None,
        "Data",
        "Train and detect in tiles of this many pixels of the original. auto does so for small objects in large "
        "images where the budget allows, and 0 never.",
        ge=0,
        le=100_000,
    )
    teacher: str | None = _define_setting(
        None, "Data", "For distillation: a run directory, a model file or builtin:voc.", max_length=4096
    )
    unlabelled: str | None = _define_setting(
        None, "Data", "A directory of additional images for the teacher to pseudo-label.", max_length=4096
    )
    batch_size: int | None = _define_setting(None, "Data", "Images in each step.", ge=1, le=4096)
    augmentation: Literal["standard", "thesis", "none"] = _define_setting(
        "standard", "Data", "standard zooms, shifts, flips and recolours; thesis is section 4.3.3 of the thesis."
    )
    horizontal_flip: bool | None = _define_setting(
        None,
        "Data",
        "Flip half of the training images left to right. auto does so unless flipping makes one class look like "
        "another, as with left and right arrows.",
    )
    feature_cache: bool = _define_setting(
        True,
        "Data",
        "Keep a frozen backbone's features on disk for later runs. Applies to a transformer, or without augmentation.",
    )

    class_loss: Literal["varifocal", "generalized-focal", "focal", "cross-entropy"] = _define_setting(
        "varifocal", "Loss", "varifocal and generalized-focal train the confidence to estimate the box's IoU."
    )
    class_balance: float = _define_setting(
        0.5, "Loss", "Weighs rare classes up: 0 counts all boxes the same, 1 all classes.", ge=0, le=1
    )
    box_loss: Literal["giou", "smooth-l1"] = _define_setting(
        "giou", "Loss", "Penalise poor overlap, or errors in the encoded centre and log size."
    )
    box_weight: float = _define_setting(1.0, "Loss", "Weight of the box loss against the class loss.", gt=0, le=100)
    repulsion: float = _define_setting(
        0.0, "Loss", "Weight of the loss that pushes a box off its neighbours in a crowd.", ge=0, le=100
    )
    negatives: Literal["all", "random", "hard"] = _define_setting(
        "all", "Loss", "The background predictions that count: all, a random few, or the most confident."
    )
    negative_ratio: int = _define_setting(10, "Loss", "Random or hard negatives for each positive.", ge=1, le=1000)

    optimizer: Literal["muon", "adam"] = _define_setting(
        "muon", "Optimiser", "muon orthogonalises the neck's updates, and leaves the other weights to Adam."
    )
    learning_rate: float = _define_setting(0.006, "Optimiser", "The peak learning rate.", gt=0, le=1)
    schedule: Literal["cosine", "constant"] = _define_setting(
        "cosine", "Optimiser", "Warm up and then decay the learning rate, or hold it."
    )
    weight_decay: float = _define_setting(0.05, "Optimiser", "Decoupled decay of the convolution weights.", ge=0, le=1)
    ema: bool = _define_setting(True, "Optimiser", "Validate and save a moving average of the weights.")
    precision: Literal["auto", "float32"] = _define_setting(
        "auto", "Optimiser", "auto trains in 16-bit floats where the device is faster with them."
    )

    @field_validator("*", mode="before")
    @classmethod
    def _parse_text(cls, value: Any, info: Any) -> Any:
        field = cls.model_fields[info.field_name]
        if isinstance(value, bool) and field.annotation not in (bool, bool | None):
            raise ValueError("cannot be true or false")
        if field.default is None and isinstance(value, str) and value.strip().lower() in ("", "auto", "none", "null"):
            return None
        if info.field_name == "strides" and isinstance(value, str | int):
            value = re.findall(r"[^\s,\[\]()]+", str(value))
        if info.field_name == "strides" and isinstance(value, list):
            return [int(word) if isinstance(word, str) and word.isdecimal() else word for word in value]
        return value

    @field_validator("strides")
    @classmethod
    def _sort_strides(cls, strides: tuple[int, ...] | None) -> tuple[int, ...] | None:
        return strides and tuple(sorted(set(strides)))

    @field_validator("matcher")
    @classmethod
    def _validate_matcher(cls, matcher: str) -> str:
        if matcher not in BUILT_IN_MATCHERS and not is_custom(matcher):
            raise ValueError(f"must be {', '.join(BUILT_IN_MATCHERS)} or package.module:Name")
        return matcher

    @field_validator("device")
    @classmethod
    def _validate_device(cls, device: str) -> str:
        try:
            parse_device(device)
        except InputError:
            raise ValueError(f"must be {DEVICE_SYNTAX}") from None
        return device.lower()

    @model_validator(mode="after")
    def _validate_combinations(self) -> Self:
        if self.anchors and self.matcher not in ANCHOR_MATCHERS:
            name = "IMM" if self.matcher == "imm" else self.matcher
            raise _make_conflict_error("anchors", f"{name} uses no anchors; choose another matcher or leave this unset")
        if self.anchors == "faster-rcnn" and self.predictors != 9:
            raise _make_conflict_error("predictors", "the Faster R-CNN anchors are nine shapes, so this must be 9")
        if self.architecture == "faster-rcnn":
            if self.matcher != "argmax":
                raise _make_conflict_error(
                    "matcher", "Faster R-CNN matches anchors by IoU thresholds, so this must be argmax"
                )
            if (self.class_loss, self.box_loss, self.repulsion) != ("cross-entropy", "smooth-l1", 0):
                raise _make_conflict_error(
                    "architecture", "Faster R-CNN trains with cross-entropy and smooth-l1, and no repulsion"
                )
            if self.head != "independent":
                raise _make_conflict_error(
                    "head", "each of Faster R-CNN's anchors makes its own proposal; use independent"
                )
        if self.unlabelled and not self.teacher:
            raise _make_conflict_error("unlabelled", "needs a teacher to label these images")
        if self.tile and self.tile < 64:
            raise _make_conflict_error("tile", "must be 0, for no tiling, or at least 64")
        if self.patches and not self.detail_backbone:
            raise _make_conflict_error("patches", "only a vision transformer has them; use the recipe accurate")
        if self.class_loss == "cross-entropy" and self.negatives == "all":
            raise _make_conflict_error(
                "negatives", "with cross-entropy the background would swamp the objects; use random or hard"
            )
        if self.batch_size and self.batch_size < self.processes:
            raise _make_conflict_error(
                "batch_size", f"must be at least processes ({self.processes}), as each needs an image"
            )
        if self.processes > 1 and parse_device(self.device).gpu_index is not None:
            raise _make_conflict_error("device", "several processes need several GPUs; use cuda or auto")
        return self


class ResolvedRecipe(Recipe):
    """A recipe whose `auto` settings have been chosen. In the others, such as `epochs`, None means unset."""

    trainable_blocks: int = Field(ge=0, le=1000)
    width: int = Field(ge=16, le=2048)
    strides: tuple[Literal[8, 16, 32], ...] = Field(min_length=1)
    image_size: int = Field(ge=64, le=2048, multiple_of=32)
    tile: int = Field(ge=0, le=100_000)
    batch_size: int = Field(ge=1, le=4096)
    horizontal_flip: bool = Field()


class RecipeError(InputError):
    """An invalid recipe. `problems` maps each key to a message, which a form shows beside that field."""

    code = ErrorCode.INVALID_RECIPE

    def __init__(self, problems: dict[str, str], source: str = "") -> None:
        self.problems = problems
        causes = "; ".join(f"{key}: {message}" for key, message in problems.items())
        super().__init__(f"{source}: {causes}" if source else causes)


def validate_recipe[R: Recipe](recipe_class: type[R], values: Mapping[str, Any], source: str = "") -> R:
    """Build a recipe, or raise a RecipeError whose message starts with `source`."""
    try:
        return recipe_class.model_validate(values)
    except ValidationError as error:
        problems: dict[str, str] = {}
        for key, message in map(_describe_error, error.errors()):
            problems.setdefault(key, message)
        raise RecipeError(problems, source) from None


def _describe_error(error: ErrorDetails) -> tuple[str, str]:
    if error["type"] == "conflict":
        return error["ctx"]["key"], error["msg"]
    key = str(error["loc"][0])
    if error["type"] == "extra_forbidden":
        suggestions = difflib.get_close_matches(key, Recipe.model_fields, 1)
        return key, "no such setting" + (f"; did you mean {suggestions[0]}?" if suggestions else "")
    message = ERROR_MESSAGES.get(error["type"]) or error["msg"].removeprefix("Value error, ").replace(
        "Input should", "must"
    )
    return key, message if isinstance(error["input"], list | dict) else f"{message}, not {str(error['input'])[:60]!r}"
