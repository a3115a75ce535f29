import json

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from tests.data.builders import CAT, DOG, make_coco, make_image, write_files
from webapp.datasets.models import Dataset

PETS = {
    "train/a.jpg": make_image(1),
    "train/b.jpg": make_image(2),
    "val/c.jpg": make_image(3),
    "train.json": json.dumps(make_coco({"a.jpg": [CAT, DOG], "b.jpg": [DOG]})),
    "val.json": json.dumps(make_coco({"c.jpg": [CAT]})),
}


class Api:
    """An API client for one dataset."""

    def __init__(self, client, number):
        self.client = client
        self.number = number
        self.url = f"/api/datasets/{number}"

    @property
    def row(self):
        return Dataset.objects.get(pk=self.number)

    def get(self, path=""):
        return self.client.get(self.url + path).json()

    def post(self, path, /, **body):
        return self.client.post(self.url + path, body, content_type="application/json")

    def get_labels(self, image):
        return self.get(f"/images/{image}/labels")

    def get_boxes(self, image):
        return [(box["label"], *box["box"]) for box in self.get_labels(image)["boxes"]]

    def put(self, image, *boxes, etag=None, **fields):
        body = {"boxes": [{"label": label, "box": box} for label, *box in boxes]} | fields
        headers = {"If-Match": etag} if etag else {}
        return self.client.put(f"{self.url}/images/{image}/labels", body, "application/json", headers=headers)

    def upload(self, files):
        uploads = [SimpleUploadedFile(name, content) for name, content in files.items()]
        return self.client.post(f"{self.url}/images", {"file": uploads}).json()

    def get_counts(self):
        response = self.get()
        return tuple(response[key] for key in ("images", "unlabelled", "excluded", "boxes"))


@pytest.fixture
def imported(client, run_jobs):
    def import_directory(directory):
        created = client.post("/api/datasets", {"path": str(directory)}, content_type="application/json")
        run_jobs()
        api = Api(client, created.json()["id"])
        assert api.get()["status"] == "ready", api.get()["error"]
        return api

    return import_directory


@pytest.fixture
def pets(imported, tmp_path):
    return imported(write_files(tmp_path / "pets", PETS))


@pytest.fixture
def photos(imported, tmp_path):
    return imported(write_files(tmp_path / "photos", {f"{number}.jpg": make_image(number) for number in range(8)}))
