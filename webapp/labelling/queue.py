"""The order in which the editor offers unlabelled images."""

import hashlib
from datetime import timedelta
from functools import lru_cache

import numpy as np
from django.db import transaction
from django.db.models import Q
from django.http import HttpRequest
from django.utils import timezone
from numpy.typing import NDArray

from webapp.datasets import editing
from webapp.datasets.models import Dataset

RESERVATION_DURATION = timedelta(minutes=10)


def get_holder(request: HttpRequest) -> str:
    """Identify a labeller by browser session, because several people may share an account, or else by API token."""
    credential = request.session.session_key or request.headers.get("Authorization", "")
    return hashlib.sha256(credential.encode()).hexdigest()


def reserve_upcoming_images(dataset: Dataset, after: int | None, count: int, holder: str) -> list[int]:
    """Return the upcoming images, and replace the reservation of `holder` with them and the image `after`."""
    with transaction.atomic():
        editing.lock_dataset(dataset)
        images = list_upcoming_images(dataset, after, count, holder)
        now = timezone.now()
        dataset.reservations.filter(Q(holder=holder) | Q(expires_at__lte=now)).delete()
        image_indices = images if after is None else [after, *images]
        dataset.reservations.create(holder=holder, image_indices=image_indices, expires_at=now + RESERVATION_DURATION)
    return images


def list_upcoming_images(dataset: Dataset, after: int | None, count: int, holder: str) -> list[int]:
    """Return up to `count` unlabelled images that follow the image `after`. The order is cyclic.

    Images that a labeller other than `holder` has reserved come last.
    """
    is_unlabelled = ~dataset.load_base().labelled
    edits = dataset.edits.filter(is_deleted=False)
    is_unlabelled[list(edits.values_list("image", flat=True))] = False
    is_unlabelled[list(edits.filter(labelled=False, excluded=False).values_list("image", flat=True))] = True
    is_unlabelled[dataset.missing_image_indices] = False
    order = _shuffle_indices(len(is_unlabelled))
    if after is not None and after < len(is_unlabelled):
        order = np.roll(order, -int(np.argmax(order == after)))[1:]
    order = order[is_unlabelled[order]]
    reservations = dataset.reservations.filter(expires_at__gt=timezone.now()).exclude(holder=holder)
    is_reserved = np.isin(order, [index for reservation in reservations for index in reservation.image_indices])
    return np.concatenate([order[~is_reserved], order[is_reserved]])[:count].tolist()


@lru_cache(maxsize=8)
def _shuffle_indices(count: int) -> NDArray[np.intp]:
    """Shuffle, because neighbouring files are often similar. A larger `count` keeps the others' relative order."""
    return np.random.default_rng(0).random(count).argsort()
