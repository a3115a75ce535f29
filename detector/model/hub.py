"""Downloads pretrained weights from the Hugging Face hub into its cache."""

import logging
from http import HTTPStatus
from pathlib import Path
from typing import Any

import httpx2
import huggingface_hub as hub
from huggingface_hub import constants, errors
from huggingface_hub.utils import tqdm
from socksio import SOCKSError

from detector.data.dataset import Progress
from detector.errors import InputError

WEIGHTS_FILE = "model.safetensors"
DOWNLOADING = "downloading the backbone"
CONNECTION_ERRORS = (httpx2.HTTPError, SOCKSError, errors.OfflineModeIsEnabled, errors.LocalEntryNotFoundError)
# Xet raises built-in exceptions, as do an invalid proxy URL and an unwritable cache.
OTHER_DOWNLOAD_ERRORS = (OSError, RuntimeError, ValueError, httpx2.InvalidURL)

# Users set a huge timeout to mean none, and httpcore2 2.19.1 raises OverflowError on one of more than 24 days.
MAX_TIMEOUT_SECONDS = 24 * 3600
constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_TIMEOUT_SECONDS)
constants.HF_HUB_DOWNLOAD_TIMEOUT = min(constants.HF_HUB_DOWNLOAD_TIMEOUT, MAX_TIMEOUT_SECONDS)

# Its warnings concern retries and sign-in. A failure reaches the user as an InputError.
logging.getLogger("huggingface_hub").setLevel(logging.ERROR)


def fetch_weights(name: str, repository: str, progress: Progress) -> Path:
    """Return the weights file of timm model `name` in the hub's cache. Use the network only on a cache miss."""
    if isinstance(cached_file := hub.try_to_load_from_cache(repository, WEIGHTS_FILE), str):
        return Path(cached_file)

    class ProgressReporter(tqdm):
        def __init__(self, *, total: int | None = None, initial: int = 0, **_: Any) -> None:
            super().__init__(total=total, initial=initial, disable=True)

        def update(self, n: float | None = 1) -> None:
            self.n += n or 0
            progress(DOWNLOADING, int(self.n), self.total)

    progress(DOWNLOADING, 0, None)
    try:
        # A download retries for minutes. This single request reports a missing network within seconds.
        hub.get_hf_file_metadata(hub.hf_hub_url(repository, WEIGHTS_FILE), timeout=constants.HF_HUB_ETAG_TIMEOUT)
        return Path(hub.hf_hub_download(repository, WEIGHTS_FILE, tqdm_class=ProgressReporter))
    except (*CONNECTION_ERRORS, *OTHER_DOWNLOAD_ERRORS) as error:
        raise InputError(
            f"backbone {name}: its weights could not be downloaded: {_describe_failure(error)}, or set the `backbone` "
            f"option to a copy of {repository}'s {WEIGHTS_FILE} named {name}.safetensors"
        ) from None


def _describe_failure(error: Exception) -> str:
    """Return the cause of a failed download, followed by a remedy."""
    if isinstance(error, errors.HfHubHTTPError):
        status = error.response.status_code
        if status == HTTPStatus.UNAUTHORIZED:
            remedy = "Correct or unset HF_TOKEN (or `hf auth logout`)" if hub.get_token() else "Set HF_TOKEN"
        elif status == HTTPStatus.FORBIDDEN:
            remedy = "Set HF_TOKEN to a token with access to this model, choose another timm model"
        else:
            remedy = "Try again, choose another timm model"
        return f"the hub answered {status}. {remedy}"
    if isinstance(error, CONNECTION_ERRORS):
        return "the hub cannot be reached. Check the connection and any proxy (HTTPS_PROXY, ALL_PROXY)"
    first_line = str(error).strip().partition("\n")[0]
    return (
        f"{type(error).__name__}: {first_line}. Check any proxy (HTTPS_PROXY, ALL_PROXY) and the cache "
        f"{constants.HF_HUB_CACHE}, try HF_HUB_DISABLE_XET=1"
    )
