"""Reading and changing labels and classes."""

import pytest
from django.test import Client
from django.utils import timezone

from tests.data.builders import CAT, DOG, make_image, write_files
from tests.labelling.conftest import PETS, Api
from webapp.labelling.models import Reservation

BIRD = ("bird", 5, 6, 30.5, 40)


def test_images_are_unlabelled_until_labels_are_put(photos):
    size = {"width": 100, "height": 80}
    assert photos.get_labels(3) == {"image": "3.jpg", "labelled": False, "excluded": False, "boxes": [], **size}
    assert photos.put(3, BIRD).json()["boxes"] == [{"label": "bird", "box": [5, 6, 30.5, 40]}]
    assert photos.put(4).json()["labelled"]
    content = photos.row.load()
    assert (content.classes, content.labelled.nonzero()[0].tolist()) == (["bird"], [3, 4])
    assert photos.get_counts() == (8, 6, 0, 1)
    photos.put(4, clear=True)
    assert photos.get_counts() == (8, 7, 0, 1) and not photos.get_labels(4)["labelled"]


def test_the_users_files_are_never_changed(pets, tmp_path):
    def read_files():
        return {file: file.read_bytes() for file in (tmp_path / "pets").rglob("*.*")}

    before = read_files()
    pets.put(0, BIRD)
    pets.post("/classes/rename", name="dog", to="wolf")
    pets.post("/versions")
    assert read_files() == before


def test_a_stale_etag_saves_nothing(pets):
    etag = pets.client.get(f"{pets.url}/images/0/labels")["ETag"]
    first = pets.put(0, BIRD, etag=etag)
    assert first.status_code == 200 and pets.put(0, DOG, etag=etag).status_code == 409
    assert pets.get_boxes(0) == [BIRD]
    assert pets.put(0, DOG, etag=f"W/{first['ETag']}").status_code == 200


@pytest.mark.parametrize("box", [("cat", 9, 9, 9, 20), ("cat", 200, 0, 300, 9), (" ", 0, 0, 9, 9), ("cat", 1, 2, 3)])
def test_a_box_is_validated(pets, box):
    assert pets.put(0, BIRD, box).status_code == 422
    assert pets.get_boxes(0) == [CAT, DOG] and pets.get("/classes") == {"classes": ["cat", "dog"]}


def test_a_box_is_clipped_to_its_image_and_keeps_its_flag(pets):
    pets.put(0, boxes=[{"label": "cat", "box": [-5, 10, 120, 90], "difficult": True}])
    assert pets.get_labels(0)["boxes"] == [{"label": "cat", "box": [0, 10, 100, 80], "difficult": True}]
    assert pets.row.load().truth(0).flags.tolist() == [1]
    assert pets.put(3).status_code == 404


def test_an_excluded_image_is_out_of_training_and_keeps_its_boxes(pets):
    pets.put(0, CAT, DOG, excluded=True)
    assert pets.row.load().indices("train").tolist() == [1] and pets.get_counts() == (3, 0, 1, 2)
    assert pets.get_boxes(0) == [CAT, DOG]
    pets.put(0, CAT, DOG, excluded=False)
    assert pets.row.load().indices("train").tolist() == [0, 1] and pets.get_counts() == (3, 0, 0, 4)


def test_classes_are_renamed_and_merged_in_read_and_drawn_boxes_alike(pets):
    pets.put(1, DOG, BIRD)
    assert pets.post("/classes/rename", name="dog", to="wolf").json()["classes"] == ["cat", "wolf", "bird"]
    pets.put(2, DOG)  # the old name is free again
    assert pets.row.load().count_boxes_per_class() == {"cat": 1, "wolf": 2, "bird": 1, "dog": 1}
    pets.post("/classes/rename", name="bird", to="wolf")
    assert pets.row.load().count_boxes_per_class() == {"cat": 1, "wolf": 3, "dog": 1}
    assert [box[0] for box in pets.get_boxes(1)] == ["wolf", "wolf"] and pets.get()["class_count"] == 3


def test_follow_renames_maps_every_former_name_to_its_class(pets):
    pets.post("/classes/rename", name="dog", to="wolf")
    pets.post("/classes/rename", name="wolf", to="fox")
    pets.put(2, DOG, ("wolf", 1, 1, 9, 9), BIRD, follow_renames=True)
    assert [box[0] for box in pets.get_boxes(2)] == ["fox", "fox", "bird"]
    assert pets.get("/classes")["classes"] == ["cat", "fox", "bird"]
    pets.post("/classes", name="dog")
    assert pets.put(2, DOG, follow_renames=True).json()["boxes"][0]["label"] == "dog"


def test_two_labellers_are_offered_different_images(photos, owner, member_client):
    other = Api(Client(), photos.number)
    other.client.force_login(owner)
    order = photos.get("/next?count=8")["images"]
    assert photos.get(f"/next?after={order[0]}&reserve=true")["images"] == order[1:4]
    assert other.client.get(f"/datasets/{photos.number}/label").context["data"]["image"] == order[4]
    assert other.get(f"/next?after={order[4]}&count=2&reserve=true")["images"] == order[5:7]
    assert photos.get(f"/next?after={order[1]}&count=8")["images"] == [order[i] for i in (2, 3, 7, 0, 4, 5, 6)]

    Reservation.objects.update(expires_at=timezone.now())
    assert other.get("/next?count=8")["images"] == order
    assert member_client.get(f"{photos.url}/next?reserve=true").status_code == 403


def test_an_image_keeps_the_split_that_it_got_when_first_labelled(photos):
    for image in (7, 2, 5):
        photos.put(image, BIRD)
    photos.post("/versions/1/restore")
    for image in (5, 7, 2, 0, 1, 3, 4, 6):
        photos.put(image, BIRD)
    assert photos.row.load().indices("val").tolist() == [2, 6]


def test_a_member_reads_but_does_not_change_anothers_labels(pets, member_client):
    member = Api(member_client, pets.number)
    assert member.get_boxes(0) == [CAT, DOG]
    changes = [member.put(0), member.post("/classes", name="x"), member.post("/classes/rename", name="cat", to="x")]
    changes += [member.post("/versions/1/restore"), member.post("/read")]
    assert {response.status_code for response in changes} == {403}


def test_a_copy_joins_the_split_of_its_original(imported, tmp_path):
    files = {
        "0.jpg": make_image(0),
        "1.jpg": make_image(0),
        "2.jpg": make_image(2),
        "val/3.jpg": make_image(3),
        "4.jpg": make_image(3),
    }
    api = imported(write_files(tmp_path / "copies", files))
    for image in (0, 1, 2, 4, 3):
        api.put(image, BIRD)
    content = api.row.load()
    assert [content.files[image] for image in content.indices("val")] == ["2.jpg", "4.jpg", "val/3.jpg"]


def test_a_partly_labelled_directory_can_be_finished(imported, tmp_path):
    extra_files = {"train/new.jpg": None, "val/later.jpg": None, "val/cut.jpg": b"no", "previews/a.png": None}
    api = imported(write_files(tmp_path / "pets", PETS | extra_files))
    assert api.get_counts() == (5, 2, 0, 4) and sorted(api.get("/next")["images"]) == [3, 4]
    problems = api.get("/health")["problems"]
    reported_files = {problem["file"] for problem in problems if problem["kind"] not in ("class", "unlabelled")}
    assert reported_files == {"val/cut.jpg", "previews/a.png"}
    assert api.row.load().count_images_per_split() == {"train": 2, "val": 1}
    api.put(4, BIRD)
    assert api.row.load().count_images_per_split() == {"train": 2, "val": 2}


def test_unconfirmed_boxes_are_stored_and_the_image_stays_unlabelled(photos):
    photos.put(0, CAT)
    assert not photos.put(1, BIRD, confirmed=False).json()["labelled"]
    assert photos.get_boxes(1) == [BIRD] and photos.get_counts() == (8, 7, 0, 1)
    assert 1 in photos.get("/next?count=20")["images"]
    version = photos.row.load(photos.post("/versions").json()["number"])
    assert (version.labelled.nonzero()[0].tolist(), len(version.boxes)) == ([0], 1)

    assert photos.put(1, BIRD, DOG).json()["labelled"] and photos.get_counts() == (8, 6, 0, 3)
    photos.post("/versions/2/restore")
    assert photos.get_boxes(1) == [BIRD] and not photos.get_labels(1)["labelled"]
    assert photos.put(1, BIRD, clear=True).status_code == 422


def test_only_a_class_without_boxes_can_be_deleted(pets):
    pets.put(2, BIRD, confirmed=False)
    assert [pets.post("/classes/delete", name=name).status_code for name in ("cat", "bird", "fox")] == [409] * 3
    pets.put(0, DOG)
    assert pets.post("/classes/delete", name="cat").json()["classes"] == ["dog", "bird"]
    assert pets.row.load().count_boxes_per_class() == {"dog": 2, "bird": 0} and pets.get()["class_count"] == 2
    pets.put(1, CAT)
    assert pets.row.load().count_boxes_per_class() == {"cat": 1, "dog": 1, "bird": 0}


def test_health_follows_the_edits(photos):
    assert "No problems" in photos.client.get(f"/datasets/{photos.number}/health").text
    photos.put(0, BIRD)
    assert '"bird" is rare' in photos.get("/health")["problems"][0]["message"]
    assert "No problems" not in photos.client.get(f"/datasets/{photos.number}/health").text
    assert photos.get()["problem_count"] == 1
    photos.put(0, *[BIRD] * 10)
    assert photos.get("/health")["problems"] == []
