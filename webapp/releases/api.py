from collections.abc import Iterable

import msgspec
from django.http import FileResponse, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from ninja import File, Query, Router, Status, UploadedFile

from webapp.core.access import get_request_user
from webapp.core.text import make_model_file_stem
from webapp.detection.rpc_requests import DetectRequest
from webapp.detection.schemas import DetectOptions, ResultOut
from webapp.detection.services import read_image
from webapp.jobs.rpc import call_worker
from webapp.releases import schemas, services
from webapp.releases.models import Alias, RegisteredModel, Release
from webapp.runs.models import Run

router = Router(tags=["releases"])

RELEASE_PATH = "/releases/{name:name}:{name:selector}"


@router.post("/releases", response=schemas.ReleaseOut)
def publish_release(request: HttpRequest, body: schemas.ReleaseIn) -> Release:
    """Freeze the run's weights and thresholds as the next version of `name`. The release outlives the run."""
    return services.publish_release(get_request_user(request), get_object_or_404(Run, pk=body.run), body.name)


@router.get("/releases", response=list[schemas.ReleaseOut])
def list_releases(request: HttpRequest, page: Query[schemas.Page]) -> Iterable[Release]:
    """The releases of all names, newest first."""
    return services.list_releases()[page.offset : page.offset + page.limit]


@router.get("/releases/{name:name}", response=list[schemas.ReleaseOut])
def list_versions(request: HttpRequest, name: str, page: Query[schemas.Page]) -> Iterable[Release]:
    """The releases of one name, newest first."""
    releases = services.list_releases().filter(registered_model=get_object_or_404(RegisteredModel, name=name))
    return releases[page.offset : page.offset + page.limit]


@router.get(RELEASE_PATH, response=schemas.ReleaseOut)
def get_release(request: HttpRequest, name: str, selector: str) -> Release:
    """The release that `selector`, a version number or an alias, names."""
    return services.find_release(name, selector)


@router.delete(RELEASE_PATH, response={204: None})
def delete_release(request: HttpRequest, name: str, selector: str) -> Status[None]:
    """Delete a release that no alias names. Its version number is not reused."""
    services.delete_release(get_request_user(request), name, selector)
    return Status(204, None)


@router.put("/releases/{name:name}/aliases/{name:alias}", response=schemas.AliasOut)
def move_alias(request: HttpRequest, name: str, alias: str, body: schemas.AliasIn) -> Alias:
    """Create or move an alias. To move it back, send the response's `previous_version`."""
    return services.move_alias(get_request_user(request), name, alias, body.version)


@router.delete("/releases/{name:name}/aliases/{name:alias}", response={204: None})
def delete_alias(request: HttpRequest, name: str, alias: str) -> Status[None]:
    services.delete_alias(get_request_user(request), name, alias)
    return Status(204, None)


@router.post(f"{RELEASE_PATH}/detect", response=ResultOut)
def detect_with_release(
    request: HttpRequest, name: str, selector: str, image: File[UploadedFile], options: Query[DetectOptions]
) -> HttpResponse:
    """Detect in one image with a release. The image is not stored."""
    release = services.find_release(name, selector)
    result = call_worker(DetectRequest(release.to_reference(), read_image(image), **options.dict()))
    # The stored digest stays valid if a later version of immlab serialises model cards differently.
    return HttpResponse(msgspec.json.encode(result | {"digest": release.digest}), content_type="application/json")


@router.get(f"{RELEASE_PATH}/model")
def download_release_model(request: HttpRequest, name: str, selector: str) -> FileResponse:
    """The release's safetensors file, whose SHA-256 is its digest."""
    release = services.find_release(name, selector)
    file_name = f"{make_model_file_stem(str(release))}.safetensors"
    return FileResponse(release.file.open("rb"), as_attachment=True, filename=file_name)
