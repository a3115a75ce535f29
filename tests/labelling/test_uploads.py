"""Uploads: corrected labels, mixed contents, many files, and what a killed process leaves."""

import io
import json
import os
import random
import resource
import zipfile

import numpy as np
import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from tests.data.builders import CAT, DOG, make_coco, make_image, make_voc, make_yolo, make_zip
from tests.detection.tools import write_test_video
from tests.labelling.conftest import PETS, Api
from webapp.core.uploads import get_upload_directory, remove_abandoned_uploads
from webapp.datasets import export
from webapp.datasets.models import DatasetUpdateJob

BIRD = ("bird", 5, 6, 30, 40)
CORRECTED_COCO = json.dumps(make_coco({"a.jpg": [DOG], "b.jpg": [DOG]})).encode()


def upload_dataset(client, files):
    uploads = [SimpleUploadedFile(name, content) for name, content in files.items()]
    return Api(client, client.post("/api/datasets/upload", {"file": uploads}).json()["id"])


@pytest.mark.parametrize(
    "files",
    [
        {"pets.zip": make_zip(PETS | {"train.json": CORRECTED_COCO})},
        {"renamed.jpg": make_image(1), "renamed.xml": make_voc(DOG).encode()},
        {"a.xml": make_voc(DOG).encode()},
        {"train.json": CORRECTED_COCO},
        {"labels.zip": make_zip({"labels/train/a.txt": make_yolo(DOG), "classes.txt": "cat\ndog\n"})},
    ],
    ids=["whole dataset", "one image", "one label file", "COCO file", "YOLO labels"],
)
def test_corrected_labels_replace_those_of_an_existing_image_and_other_edits_stay(pets, run_jobs, files):
    pets.put(1, BIRD)
    job = pets.upload(files)
    run_jobs()
    assert pets.get(f"/intakes/{job['id']}")["error"] == ""
    assert [pets.get_boxes(image) for image in range(3)] == [[DOG], [BIRD], [CAT]] and pets.get_counts() == (3, 0, 0, 3)
    assert pets.get("/versions")["versions"][0]["changes"].endswith("1 image with changed labels")
    assert not list(pets.row.directory.glob("added/*"))
    pets.post("/read")
    run_jobs()
    assert pets.get_boxes(0) == [DOG]


def test_uploaded_labels_make_an_unlabelled_image_labelled(photos, run_jobs):
    photos.put(2, BIRD, confirmed=False)
    photos.upload({f"{number}.xml": make_voc(CAT).encode() for number in range(5)})
    run_jobs()
    assert photos.get_counts() == (8, 3, 0, 5) and photos.get_boxes(2) == [CAT]
    assert photos.row.load().count_images_per_split() == {"train": 4, "val": 1}


@pytest.mark.parametrize("files", [{"a.jpg": make_image(1)}, {"pets.zip": make_zip(PETS)}], ids=["image", "dataset"])
def test_an_upload_with_nothing_new_is_rejected_and_changes_nothing(pets, run_jobs, files):
    pets.put(0, BIRD)
    job = pets.upload(files)
    run_jobs()
    assert "has all of these images already" in pets.get(f"/intakes/{job['id']}")["error"]
    assert pets.get_boxes(0) == [BIRD] and pets.get_counts() == (3, 0, 0, 3)


def test_images_videos_and_archives_are_imported_together_despite_a_damaged_video(client, run_jobs, tmp_path):
    write_test_video(tmp_path / "clip.mp4", [np.full((48, 64, 3), 100, np.uint8)] * 3)
    video = (tmp_path / "clip.mp4").read_bytes()
    archive = make_zip({"inner.mp4": video, "inner.jpg": make_image(1)})
    mixed = upload_dataset(
        client, {"a.jpg": make_image(2), "more.zip": archive, "outer.mp4": video, "bad.mp4": b"text"}
    )
    single_archive = upload_dataset(client, {"more.zip": archive})
    run_jobs()
    names = sorted(file.rpartition("/")[2] for file in mixed.row.load().files)
    assert names == ["a.jpg", "inner.jpg", "inner.mp4-000000.jpg", "outer.mp4-000000.jpg"]
    assert [problem["file"] for problem in mixed.get("/health")["problems"] if problem["kind"] == "image"] == [
        "bad.mp4"
    ]
    assert sorted(single_archive.row.load().files) == ["inner.jpg", "inner.mp4-000000.jpg"]
    assert not [path for path in mixed.row.directory.rglob("*") if path.suffix in (".zip", ".mp4")]


def test_an_upload_may_have_more_files_than_the_process_may_open(client):
    content = random.Random(0).randbytes(10_000)  # 300 of them exceed what Django keeps in memory
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 100, hard_limit))  # noqa: PTH208
    try:
        api = upload_dataset(client, {f"{number}.jpg": content for number in range(300)})
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft_limit, hard_limit))
    assert [path.read_bytes() for path in api.row.upload_path.iterdir()] == [content] * 300
    assert not list(get_upload_directory().iterdir())


def test_the_uploads_of_a_killed_server_are_removed_and_those_of_a_live_one_stay(settings):
    live_file = get_upload_directory() / "receiving"
    live_file.touch()
    abandoned = settings.FILE_UPLOAD_TEMP_DIR / "uploads-killed"
    abandoned.mkdir()
    (abandoned / "received").touch()
    abandoned.with_suffix(".lock").touch()
    remove_abandoned_uploads()
    assert not list(settings.FILE_UPLOAD_TEMP_DIR.glob("uploads-killed*")) and live_file.exists()
    live_file.unlink()


def test_the_files_of_a_killed_worker_are_removed(pets, run_jobs):
    failed_job = DatasetUpdateJob.objects.get(pk=pets.upload({"first.jpg": make_image(8)})["id"])
    failed_job.get_queryset().update(status="failed")
    retried_job = DatasetUpdateJob.objects.get(pk=pets.upload({"more.zip": make_zip({"new.jpg": make_image(9)})})["id"])
    partial_directory = retried_job.workspace / ".0123.partial"
    partial_directory.mkdir()
    run_jobs()
    assert pets.get_counts() == (4, 1, 0, 4)
    assert not failed_job.workspace.exists() and not partial_directory.exists()


def test_an_export_is_streamed_in_large_chunks(pets, monkeypatch):
    monkeypatch.setattr(export, "MIN_CHUNK_BYTES", 2000)
    chunks = list(pets.client.get(f"{pets.url}/export?to=yolo").streaming_content)
    assert len(chunks) > 1 and min(map(len, chunks[:-1])) >= 2000
    assert zipfile.ZipFile(io.BytesIO(b"".join(chunks))).testzip() is None


def test_the_export_dialog_serves_an_earlier_version_and_shows_an_error_as_a_page(pets):
    for image in range(3):
        pets.put(image, clear=True)
    url = f"/datasets/{pets.number}"
    assert f'action="{url}/export"' in pets.client.get(f"{url}/versions").text
    assert pets.client.get(f"{url}/export?to=voc&version=1")["Content-Type"] == "application/zip"
    response = pets.client.get(f"{url}/export?to=voc", follow=True)
    assert response.status_code == 200 and "has no labelled image to export" in response.text
