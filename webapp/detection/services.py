"""Logic shared by the detection pages and the API. Only the interactive worker runs models, through RPC."""

import re
import shutil
from pathlib import Path
from typing import Any, NamedTuple

from django.contrib.auth.models import User
from django.core.files.move import file_move_safe
from django.core.files.uploadedfile import TemporaryUploadedFile, UploadedFile
from django.db.models import QuerySet
from django.http import Http404
from django.shortcuts import get_object_or_404

from detector.data.limits import MAX_IMAGE_BYTES
from detector.errors import InputError, InvalidModelError
from detector.model_card import ModelCard, read_card
from detector.recipe import NAMED_RECIPES, build_recipe
from detector.run_directory import MODEL_FILE, READY_MODELS
from webapp.core.errors import Conflict
from webapp.detection.models import Video
from webapp.detection.rpc_requests import DescribeRequest, ModelReference, UploadedImage
from webapp.detection.schemas import VideoOptions
from webapp.jobs.models import Status
from webapp.jobs.rpc import call_worker
from webapp.runs.models import Run
from webapp.runs.services import MAX_NAME_LENGTH

MAX_MODEL_BYTES = 2 << 30


class Model(NamedTuple):
    """A run's model, or a built-in one."""

    key: str  # the run's key, or the built-in model's name
    name: str
    run: Run | None = None

    @classmethod
    def from_run(cls, run: Run) -> Model:
        return cls(run.key, run.name, run)

    @property
    def ref(self) -> int | str:
        """The identifier in URLs: the run's id, or the built-in model's name."""
        return self.run.pk if self.run else self.key

    @property
    def training(self) -> bool:
        return bool(self.run and self.run.is_active)

    @property
    def file(self) -> Path:
        if not self.run:
            return READY_MODELS[self.key]
        if self.run.has_model:
            return self.run.directory / MODEL_FILE
        if self.run.is_predictions:
            raise Conflict("This run holds another model's predictions, and has no weights.")
        if self.training:
            raise Conflict("This run has no model yet. Its first checkpoint comes as training starts.")
        raise Conflict("This run has no model. It ended before training began.")

    def to_reference(self) -> ModelReference:
        """Return the reference for an RPC request. Raise `Conflict` if the run has no model file."""
        _ = self.file
        return ModelReference(self.key, self.training)


def list_builtin_models() -> list[Model]:
    return [Model(key, key) for key in READY_MODELS]


def find_model(ref: int | str) -> Model:
    """Return the model for a run's id or a built-in model's name, or raise `Http404`."""
    if ref in READY_MODELS:
        return Model(str(ref), str(ref))
    if not re.fullmatch("[0-9]{1,18}", str(ref)):
        raise Http404("There is no such model.")
    return Model.from_run(get_object_or_404(Run, pk=ref))


def get_layer_titles(card: ModelCard) -> dict[str, str]:
    """Return the title of each inspection layer that this model has, keyed by the layer's name."""
    grids = {f"grid{stride}": f"{stride} px grid" for stride in card.strides}
    regions = {"regions": "RPN proposals"} if card.network.two_stage else {}
    return {"heat": "Activation", **grids, "proposals": "Before NMS", **regions}


def read_image(upload: UploadedFile) -> UploadedImage:
    if (upload.size or 0) > MAX_IMAGE_BYTES:
        raise InputError(f"{upload.name}: the file is larger than the limit of {MAX_IMAGE_BYTES >> 20} MB")
    return UploadedImage(bytes(upload.read()), upload.name or "image")


def list_visible_videos(user: User) -> QuerySet[Video]:
    """Return the videos that `user` may see. Unlike a run, a video is visible only to its owner and to admins."""
    videos = Video.objects.order_by("-pk")
    return videos if user.is_superuser else videos.filter(owner=user)


def add_video(user: User, model: Model, upload: UploadedFile, options: VideoOptions) -> Video:
    classes = read_card(model.file).classes
    if unknown := set(options.hide).difference(classes):
        raise InputError(f"hide: the model has no class {min(unknown)!r}")
    video = Video(owner=user, run=model.run, ready_model="" if model.run else model.key, name=upload.name or "video")
    video.min_score = options.min_score
    video.tile = options.tile
    video.hidden = options.hide
    video.track = options.track
    try:
        _store_upload(upload, video.upload_path)
        video.enqueue()
    except BaseException:
        shutil.rmtree(video.directory, ignore_errors=True)
        raise
    return video


def import_model(user: User, upload: UploadedFile) -> Run:
    """Create a finished run without a dataset. The row is saved only after a worker has loaded the weights."""
    name = upload.name or MODEL_FILE
    if (upload.size or 0) > MAX_MODEL_BYTES:
        raise InputError(f"{name}: a model file may hold at most {MAX_MODEL_BYTES >> 30} GB")
    run = Run(owner=user, name=Path(name).stem[:MAX_NAME_LENGTH], status=Status.FINISHED, progress=1, tags=["imported"])
    file = run.directory / MODEL_FILE
    try:
        _store_upload(upload, file)
        card = read_card(file)
        call_worker(DescribeRequest(ModelReference(run.key)))
        run.recipe = card.recipe.model_dump(mode="json")
        run.step = card.step
        run.recipe_name = find_nearest_recipe(run.recipe)
        run.save()
    except BaseException as error:
        shutil.rmtree(run.directory, ignore_errors=True)
        if isinstance(error, InputError):
            reason = error.reason if isinstance(error, InvalidModelError) else str(error)
            raise InvalidModelError(name, reason) from None
        raise
    return run


def find_nearest_recipe(values: dict[str, Any]) -> str:
    """Return the named recipe that shares the most `values`. A model file does not store its recipe's name."""

    def count_shared_values(name: str) -> int:
        return sum(value == values[key] for key, value in build_recipe(name).model_dump(mode="json").items())

    return max(NAMED_RECIPES, key=count_shared_values)


def _store_upload(upload: UploadedFile, path: Path) -> None:
    path.parent.mkdir(parents=True)
    if isinstance(upload, TemporaryUploadedFile):
        file_move_safe(upload.temporary_file_path(), str(path))
    else:
        path.write_bytes(upload.read())
