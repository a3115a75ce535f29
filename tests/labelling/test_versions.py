"""Versions, added images, files that change, and export."""

import io
import json
import zipfile

import numpy as np
import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from detector.data.loading import load_dataset
from detector.errors import InputError
from detector.video.reader import Frame
from detector.video.writer import write_video
from tests.data.builders import CAT, DOG, make_coco, make_image, write_files
from tests.labelling.conftest import Api
from webapp.datasets import versions
from webapp.runs.models import Run

BIRD = ("bird", 5, 6, 30, 40)


def test_a_version_is_immutable_and_describes_its_changes(pets):
    assert pets.post("/versions").json()["number"] == 1
    pets.put(0, CAT, BIRD)
    pets.put(1, DOG, excluded=True)
    version = pets.post("/versions").json()
    assert version["changes"] == "1 image with changed labels; 1 image left out; new class name: bird"
    pets.put(0)
    assert pets.row.load(1).count_boxes_per_class() == {"cat": 2, "dog": 2}
    assert pets.row.load(2).count_boxes_per_class() == {"cat": 2, "dog": 0, "bird": 1}
    assert pets.row.get_version(1).val_digest == pets.row.get_version(2).val_digest
    pets.put(2, DOG)
    assert (
        pets.row.get_version(pets.post("/versions").json()["number"]).val_digest != pets.row.get_version(2).val_digest
    )


def test_an_edit_that_was_undone_makes_no_version(pets):
    pets.put(0)
    pets.put(0, CAT, DOG)
    assert pets.post("/versions").json()["number"] == 1


def test_restoring_a_version_loses_nothing(pets, run_jobs):
    pets.put(0, BIRD)
    pets.upload({"new.jpg": make_image(9)})
    run_jobs()
    pets.put(3, CAT)
    pets.post("/classes/rename", name="cat", to="dog")
    assert pets.post("/versions/1/restore").json()["number"] == 5
    assert pets.get_boxes(0) == [CAT, DOG] and pets.get_counts() == (4, 1, 0, 4)
    pets.post("/versions/4/restore")
    assert (pets.get_boxes(0), pets.get_boxes(3)) == ([BIRD], [("dog", *CAT[1:])]) and pets.get_counts() == (4, 0, 0, 4)
    assert "Went back to version 4" in pets.client.get(f"/datasets/{pets.number}/versions").text


def test_added_images_are_unlabelled_and_copies_are_named(pets, run_jobs):
    job = pets.upload({"a.jpg": make_image(9), "again.jpg": make_image(1)})
    run_jobs()
    assert pets.get(f"/intakes/{job['id']}")["status"] == "ready" and pets.get_counts() == (4, 1, 0, 4)
    assert (
        pets.get_labels(3)["image"] == "a.jpg"
        and pets.client.get(f"/datasets/{pets.number}/images/3").status_code == 200
    )
    assert "again.jpg" in [problem["file"] for problem in pets.get("/health")["problems"]]
    pets.upload({"notes.mp4": b"no video"})
    run_jobs()
    assert "notes.mp4: not a whole" in pets.client.get(f"/datasets/{pets.number}").text


def test_frames_are_extracted_from_a_video(client, imported, run_jobs, tmp_path):
    with write_video(tmp_path / "clip.mp4", 10) as writer:
        for number in range(12):
            writer.write(Frame(number / 10, np.full((48, 64, 3), number * 20, np.uint8)))
    video = SimpleUploadedFile("clip.mp4", (tmp_path / "clip.mp4").read_bytes())
    created = client.post("/api/datasets/upload", {"file": video, "frame_seconds": 0.5}).json()
    run_jobs()
    content = Api(client, created["id"]).row.load()
    assert content.files == [f"clip.mp4-{number:06}.jpg" for number in (0, 5, 10)] and not content.labelled.any()
    assert content.decode(1).pixels.mean() == pytest.approx(100, abs=3)
    assert imported(tmp_path / "clip.mp4").get_counts() == (2, 2, 0, 0) and (tmp_path / "clip.mp4").exists()


def test_a_replaced_image_is_detected_and_reading_again_fixes_it(pets, owner, run_jobs, tmp_path):
    pets.put(0, BIRD)
    pets.put(1, BIRD)
    labels = json.dumps(make_coco({"b.jpg": [CAT], "a.jpg": [], "0.jpg": [DOG]}))
    write_files(tmp_path / "pets", {"train/b.jpg": make_image(7), "train/0.jpg": make_image(8), "train.json": labels})
    page = pets.client.get(f"/datasets/{pets.number}").text
    assert "train/b.jpg was replaced" in page and "Train on it" not in page
    with pytest.raises(InputError, match="read the directory again"):
        versions.prepare_training_version(owner, pets.row)
    pets.post("/read")
    run_jobs()
    assert [pets.get_boxes(image) for image in range(4)] == [[BIRD], [CAT], [CAT], [DOG]]
    assert versions.prepare_training_version(owner, pets.row) == 3


def test_a_moved_directory_is_detected_and_earlier_versions_follow_it(pets, run_jobs, tmp_path):
    (tmp_path / "pets").rename(tmp_path / "moved")
    page = pets.client.get(f"/datasets/{pets.number}/health").text
    assert "has been moved or deleted" in page and "No problems" not in page
    assert "Directory moved" in pets.client.get("/datasets").text
    pets.post("/read", path=str(tmp_path / "moved"))
    run_jobs()
    assert load_dataset(pets.row.get_verified_index_path(1)).path(0) == tmp_path / "moved/train/a.jpg"


def test_a_missing_image_keeps_its_index_and_labels_until_it_returns(photos, run_jobs, tmp_path):
    photos.put(2, BIRD)
    (tmp_path / "photos/2.jpg").unlink()
    photos.post("/read")
    run_jobs()
    assert photos.get_counts() == (8, 7, 1, 0) and photos.get_labels(3)["image"] == "3.jpg"
    write_files(tmp_path / "photos", {"2.jpg": make_image(2)})
    photos.post("/read")
    run_jobs()
    assert photos.get_counts() == (8, 7, 0, 1) and photos.get_boxes(2) == [BIRD]


@pytest.mark.parametrize("to", ["coco", "yolo", "voc"])
def test_an_exported_version_reads_back_with_the_same_boxes(pets, run_jobs, tmp_path, to):
    pets.upload({"new.jpg": make_image(9), "unlabelled.jpg": make_image(10)})
    run_jobs()
    pets.put(3, BIRD)
    number = pets.post("/versions").json()["number"]
    pets.put(3)
    zipfile.ZipFile(io.BytesIO(pets.client.get(f"{pets.url}/export?to={to}&version={number}").getvalue())).extractall(
        tmp_path / "out"
    )
    reimported = load_dataset(tmp_path / "out")
    boxes = [
        (reimported.classes[label], *box)
        for label, box in zip(reimported.labels, reimported.boxes.round(2).tolist(), strict=True)
    ]
    assert len(reimported) == 4 and sorted(boxes) == [BIRD, CAT, CAT, DOG, DOG]


def test_a_dataset_in_use_is_not_deleted_and_the_dialog_names_its_runs(pets):
    run = Run.objects.create(name="busy run", dataset=pets.row)
    assert "busy run" in pets.client.get(f"/datasets/{pets.number}").text
    response = pets.client.delete(pets.url)
    assert response.status_code == 409 and "busy run" in response.json()["detail"]
    pets.client.post(f"/datasets/{pets.number}/rename", {"name": "animals"})
    run.stop()
    assert pets.client.delete(pets.url).status_code == 204
    assert Run.objects.get().dataset_name == "animals"
