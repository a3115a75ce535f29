"""Publishing releases and moving aliases. Both the pages and the API call these."""

import re
import shutil

from django.contrib.auth.models import User
from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from django.utils import timezone

from detector.errors import InputError
from detector.model_card import read_card, serialize_shareable_model
from detector.storage import write_atomically
from webapp.core.access import can_change, require_modify_permission
from webapp.core.errors import Conflict
from webapp.detection.digests import compute_digest
from webapp.detection.services import Model
from webapp.releases import NAME_PATTERN
from webapp.releases.models import Alias, RegisteredModel, Release
from webapp.runs.models import Run

NAME_RULE = "1 to 64 ASCII letters, digits, dots, hyphens or underscores"


def list_releases() -> QuerySet[Release]:
    return Release.objects.select_related("registered_model", "publisher").prefetch_related("aliases")


def find_release(name: str, selector: str) -> Release:
    """Return the release that `selector`, a version number or an alias, names. Raise `Http404` if there is none."""
    condition = {"version": selector} if re.fullmatch("[0-9]{1,9}", selector) else {"aliases__name": selector}
    return get_object_or_404(
        Release.objects.select_related("registered_model"), registered_model__name=name, **condition
    )


def publish_release(user: User, run: Run, name: str) -> Release:
    """Copy the run's latest checkpoint as the next version of `name`. The first publisher of a name owns it."""
    if not re.fullmatch(NAME_PATTERN, name):
        raise InputError(f"name: must be {NAME_RULE}, and start with a letter or digit, not {name[:80]!r}")
    content = serialize_shareable_model(Model.from_run(run).file)
    release = Release(run=run, run_name=run.name, publisher=user, digest=compute_digest(content))
    try:
        # The file precedes the row, so that neither a request nor a backup finds a release without its file.
        release.directory.mkdir(parents=True)
        write_atomically(release.file, content)
        card = read_card(release.file)
        release.step = card.step
        release.min_score = card.min_score
        release.class_min_scores = card.class_min_scores
        _save_as_next_version(user, release, name)
    except BaseException:
        shutil.rmtree(release.directory, ignore_errors=True)
        raise
    return release


@transaction.atomic
def _save_as_next_version(user: User, release: Release, name: str) -> None:
    registered_model, _ = RegisteredModel.objects.select_for_update().get_or_create({"owner": user}, name=name)
    if not can_change(user, registered_model):
        raise PermissionDenied(f"Only the owner of {name} or an admin can publish under that name.")
    registered_model.last_version += 1
    registered_model.save()
    release.registered_model = registered_model
    release.version = registered_model.last_version
    release.save()


@transaction.atomic
def move_alias(user: User, name: str, alias_name: str, version: int) -> Alias:
    """Create the alias or move it to `version`, and record the release that it named before."""
    registered_model = _lock_for_change(user, name)
    if not re.fullmatch(NAME_PATTERN, alias_name) or not alias_name[0].isalpha():
        raise InputError(f"alias: must be {NAME_RULE}, and start with a letter, not {alias_name[:80]!r}")
    release = registered_model.releases.filter(version=version).first()
    if not release:
        raise InputError(f"version: {name} has no version {version}")
    alias, _ = registered_model.aliases.get_or_create(defaults={"release": release, "moved_by": user}, name=alias_name)
    if alias.release != release:
        alias.previous_release = alias.release
        alias.release = release
        alias.moved_by = user
        alias.moved_at = timezone.now()
        alias.save()
    return alias


@transaction.atomic
def delete_alias(user: User, name: str, alias_name: str) -> None:
    get_object_or_404(_lock_for_change(user, name).aliases, name=alias_name).delete()


@transaction.atomic
def delete_release(user: User, name: str, selector: str) -> None:
    """Delete a release and its file, unless an alias names it."""
    _lock_for_change(user, name)
    release = find_release(name, selector)
    if alias := release.aliases.first():
        raise Conflict(f"{alias} points to {release}. Move or remove that alias first.")
    release.delete()


def _lock_for_change(user: User, name: str) -> RegisteredModel:
    registered_model = get_object_or_404(RegisteredModel.objects.select_for_update(), name=name)
    require_modify_permission(user, registered_model)
    return registered_model
