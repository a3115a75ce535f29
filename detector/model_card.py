"""The description that a model file carries in its metadata. Does not import torch."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

import msgspec
import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from safetensors import SafetensorError, safe_open

from detector.data.image_signatures import strip_thumbnails
from detector.errors import InvalidModelError
from detector.recipe import ResolvedRecipe
from detector.recipe.model import INPUT_PATH_SETTINGS
from detector.recipe.stored import migrate_recipe
from detector.run_directory import READY_MODELS, find_model_file
from detector.specs import NetworkSpec, derive_network_values

MODEL_VERSION = 4
METADATA_KEY = "immlab"
TRAIN_SIGNATURES_KEY = "pictures"  # the tensor of the training images' signatures
DEFAULT_MIN_SCORE = 0.25


class ModelCard(BaseModel):
    """All that is needed, beside the weights, to rebuild and run a model, and how it was trained."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True, allow_inf_nan=False)

    version: int = MODEL_VERSION
    network: NetworkSpec
    classes: list[str] = Field(min_length=1, max_length=100_000)
    recipe: ResolvedRecipe  # without file paths
    min_score: float = Field(default=DEFAULT_MIN_SCORE, ge=0, le=1)
    # Thresholds by class name. A class without one uses `min_score`.
    class_min_scores: dict[str, Annotated[float, Field(ge=0, le=1)]] = Field(default_factory=dict)
    # The default precisions on a CPU that has bfloat16: of the network, and of a frozen transformer.
    detects_in: Literal["float32", "bfloat16"] = "float32"
    encoder_detects_in: Literal["float32", "bfloat16"] = "float32"
    step: int = 0
    dataset: str = ""  # the fingerprint of the training dataset
    encoder: str = Field(default="", pattern=r"^[0-9a-f]{0,32}$")  # the digest of the transformer, if it is frozen
    # False where the pretrained backbones are downloaded on loading, as for the ready models.
    includes_backbone: bool = Field(default=True, alias="whole")
    about: str = Field(default="", max_length=2000)  # a ready model's data, credit and AP
    # The values that map to 255 and to 0, in images of more than 8 bits.
    white_level: float | None = Field(default=None, alias="white")
    black_level: float = 0
    # The median longer side of the training images.
    median_image_size: int | None = Field(default=None, ge=1, alias="picture_side")
    tile: int | None = Field(default=None, ge=64)  # the size of the training tiles, in source pixels

    @model_validator(mode="after")
    def _validate_levels(self) -> Self:
        if self.white_level is not None and self.white_level <= self.black_level:
            raise ValueError(f"white={self.white_level} must be above black_level={self.black_level}")
        return self

    @model_validator(mode="after")
    def _remove_paths(self) -> Self:
        """Keep the training machine's file paths out of the card, because model files are shared."""
        values = dict(self.recipe)
        replacements = {key: None for key in INPUT_PATH_SETTINGS if values[key] not in READY_MODELS}
        replacements |= {"unlabelled": None}
        backbones = {"backbone": self.network.backbone_name, "detail_backbone": self.network.detail_name or None}
        self.recipe = self.recipe.model_copy(update=replacements | backbones)
        return self

    def list_min_scores(self) -> list[float]:
        """Return the default threshold of each of `classes`."""
        return [self.class_min_scores.get(name, self.min_score) for name in self.classes]

    @property
    def image_size(self) -> int:
        return self.network.image_size

    @property
    def strides(self) -> tuple[int, ...]:
        return self.network.strides

    @property
    def square(self) -> bool:
        return self.network.square


def read_card(run: Path | str) -> ModelCard:
    """Read the card of a run directory, a model file or a ready model."""
    path = find_model_file(run)
    try:
        with safe_open(path, "numpy") as file:
            return parse_card(path, file.metadata())
    except (SafetensorError, OSError) as error:
        raise make_unreadable_error(path, error) from None


def read_train_signatures(run: Path | str) -> NDArray[np.uint8] | None:
    """Return the signatures of all images that a model has trained on, or None for a model before version 3."""
    with safe_open(find_model_file(run), "numpy") as file:
        return file.get_tensor(TRAIN_SIGNATURES_KEY) if TRAIN_SIGNATURES_KEY in file.keys() else None  # noqa: SIM118


def serialize_shareable_model(run: Path | str) -> bytes:
    """Return the content of a model file of any version, without file paths and without training image thumbnails.

    A hash of each training image remains, so that evaluation still excludes exact copies.
    """
    path = find_model_file(run)
    try:
        # One handle serves both, because training may replace the file at any time.
        with safe_open(path, "numpy") as file:
            card = parse_card(path, file.metadata())
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, OSError) as error:
        raise make_unreadable_error(path, error) from None
    if TRAIN_SIGNATURES_KEY in tensors:
        tensors[TRAIN_SIGNATURES_KEY] = strip_thumbnails(tensors[TRAIN_SIGNATURES_KEY])
    return safetensors.numpy.save(tensors, {METADATA_KEY: card.model_dump_json()})


def make_unreadable_error(path: Path, error: Exception) -> InvalidModelError:
    return InvalidModelError(path, f"not a whole safetensors file, the only kind of model that immlab opens ({error})")


def parse_card(path: Path, metadata: dict[str, str] | None) -> ModelCard:
    """Parse a model file's `metadata`, migrating an older card. `path` is for error messages."""
    text = (metadata or {}).get(METADATA_KEY)
    if text is None:
        raise InvalidModelError(path, "a safetensors file, but not an immlab model")
    try:
        stored = msgspec.json.decode(text, type=dict[str, Any])
        version = stored.get("version", MODEL_VERSION)
        if version > MODEL_VERSION:
            raise InvalidModelError(path, "this model comes from a newer immlab; upgrade to open it")
        return ModelCard.model_validate(stored if version == MODEL_VERSION else _migrate_card(stored, version))
    except ValidationError as error:
        first_error = error.errors()[0]
        cause = f"{'.'.join(map(str, first_error['loc'])) or 'card'}: {first_error['msg']}"
    except (msgspec.DecodeError, KeyError, TypeError, ValueError) as error:
        cause = str(error)
    raise InvalidModelError(path, f"the model's description is damaged ({cause})")


def _migrate_card(card: dict[str, Any], version: int) -> dict[str, Any]:
    """Convert a card of version 1 to 3, which equals the version of its recipe."""
    if version == 3:
        # Version 3 divided the recipe between `network` and `settings`.
        network = dict(card["network"])
        values = card["settings"] | {key: network[key] for key in network.keys() & ResolvedRecipe.model_fields.keys()}
        recipe = migrate_recipe(values | {"patches": network.get("patches") or None}, version)
    else:
        # Versions 1 and 2 held the recipe, and the backbone's part of the network beside it.
        recipe = migrate_recipe(card["recipe"], version)
        network = derive_network_values(recipe) | {key: card[key] for key in ("backbone_name", "mean", "std")}
    return card | {"version": MODEL_VERSION, "network": network, "recipe": recipe | {"tile": card.get("tile") or 0}}
