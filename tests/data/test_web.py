"""The import job, the API and the dataset pages."""

import csv
import io
import json
import random
import re

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import connection
from django.test.utils import CaptureQueriesContext
from playwright.sync_api import expect

from detector.data.images import decode_image
from detector.data.index import save_index
from tests.data.builders import CAT, DOG, make_coco, make_exif, make_image, make_voc, make_zip, write_files
from webapp.datasets.models import Dataset
from webapp.runs.models import Run

UNSAFE_CLASS = "=<b>1</b>"
SMALL_DOG = ("dog", 0, 0, 10, 20)
FILES = {
    "train/a.jpg": make_image(1),
    "train/b.jpg": make_image(2, (80, 100), exif=make_exif(6)),
    "train/c.jpg": make_image(3),
    "val/d.png": make_image(4, format="TIFF"),
    "train.json": json.dumps(make_coco({"a.jpg": [CAT, SMALL_DOG], "b.jpg": [DOG], "c.jpg": [], "gone.jpg": []})),
    "val.json": json.dumps(make_coco({"d.png": [(UNSAFE_CLASS, 0, 0, 8, 8), DOG]}, ("cat", "dog", UNSAFE_CLASS))),
}


def add_path(client, path):
    return client.post("/api/datasets", {"path": str(path)}, content_type="application/json")


def upload_file(client, name, content):
    return client.post("/api/datasets/upload", {"file": SimpleUploadedFile(name, content)}).json()["id"]


@pytest.fixture
def pets(client, run_jobs, tmp_path):
    created = add_path(client, write_files(tmp_path / "pets", FILES)).json()
    assert created["status"] == "importing"
    run_jobs()
    return Dataset.objects.get(pk=created["id"])


def test_a_server_path_is_imported_in_the_background(client, pets):
    response = client.get(f"/api/datasets/{pets.pk}").json()
    assert (response["name"], response["status"], response["images"], response["boxes"]) == ("pets", "ready", 4, 5)
    assert client.get(f"/api/datasets/{pets.pk}/health").json()["splits"] == {"train": 3, "val": 1}
    assert client.get("/api/datasets").json()["datasets"] == [response]


@pytest.mark.parametrize("padding", [0, 3_000_000])  # past 2.5 MB an upload is on disk, not in memory
def test_an_upload_is_unpacked_and_then_removed(client, run_jobs, padding):
    dataset_id = upload_file(
        client, "my pets.zip", make_zip(FILES | {"video.bin": random.Random(0).randbytes(padding)})
    )
    run_jobs()
    dataset = Dataset.objects.get(pk=dataset_id)
    assert (dataset.name, dataset.state, dataset.image_count) == ("my pets", "ready", 4)
    assert not list(dataset.directory.rglob("*.zip")) and dataset.load().path(0).is_file()


@pytest.mark.parametrize("content", [make_zip(FILES)[:-30], make_zip({"a.md": "words"})], ids=["cut", "no images"])
def test_a_failed_import_names_the_file_and_leaves_nothing(client, run_jobs, content):
    dataset_id = upload_file(client, "pets.zip", content)
    run_jobs()
    response = client.get(f"/api/datasets/{dataset_id}").json()
    assert response["status"] == "failed" and response["error"].startswith("pets.zip: ")
    assert not Dataset.objects.get(pk=dataset_id).directory.exists()
    assert "The import failed" in client.get(f"/datasets/{dataset_id}/health", follow=True).text
    assert client.get(f"/datasets/{dataset_id}/images/0").status_code == 409


def test_an_uploaded_index_is_not_trusted(client, run_jobs, pets, tmp_path):
    save_index(pets.load(), tmp_path / "index.npz")
    dataset_id = upload_file(client, "index.npz", (tmp_path / "index.npz").read_bytes())
    run_jobs()
    assert Dataset.objects.get(pk=dataset_id).state == "failed"


def test_a_failed_path_can_be_retried_once_it_is_fixed(client, run_jobs, tmp_path):
    dataset_id = add_path(client, write_files(tmp_path, {"a.xml": make_voc(CAT)})).json()["id"]
    run_jobs()
    write_files(tmp_path, {"a.jpg": None})
    client.post(f"/datasets/{dataset_id}/retry")
    run_jobs()
    assert Dataset.objects.get(pk=dataset_id).state == "ready"


def test_a_wrong_path_is_explained_at_once(client, tmp_path):
    assert "No such file" in add_path(client, tmp_path / "nothing").json()["detail"]
    page = client.post("/datasets/add", {"path": tmp_path / "nothing"}).text
    assert "No such file" in page and f'value="{tmp_path}/nothing"' in page and not Dataset.objects.exists()


def test_a_member_reads_only_inside_the_roots_even_through_links(member_client, run_jobs, settings, tmp_path):
    settings.DATA_ROOTS = [tmp_path / "shared"]
    write_files(
        tmp_path,
        {"shared/a.jpg": None, "shared/a.xml": make_voc(CAT), "shared/b.xml": make_voc(CAT), "private/b.jpg": None},
    )
    (tmp_path / "shared/b.jpg").symlink_to(tmp_path / "private/b.jpg")
    assert add_path(member_client, tmp_path / "private").status_code == 422
    dataset_id = add_path(member_client, tmp_path / "shared").json()["id"]
    run_jobs()
    assert Dataset.objects.get(pk=dataset_id).load().files == ["a.jpg"]


def test_deleting_removes_the_index_and_keeps_the_source_files(
    client, member_client, pets, tmp_path, django_capture_on_commit_callbacks
):
    assert member_client.delete(f"/api/datasets/{pets.pk}").status_code == 403
    with django_capture_on_commit_callbacks(execute=True):
        assert client.post(f"/datasets/{pets.pk}/delete").status_code == 302
    assert not pets.directory.exists() and (tmp_path / "pets/train/a.jpg").exists()


def test_one_click_downloads_a_dataset_with_its_credit(client, run_jobs, publisher):
    url = client.post("/datasets/download", {"name": "bccd"}).url
    run_jobs()
    assert Dataset.objects.get().image_count == 6 and "By the test." in client.get(url).text


def test_one_click_queues_a_run_on_the_synthetic_set(client):
    urls = [client.post("/datasets/synthetic").url for _ in range(2)]
    assert urls == [f"/runs/{run.pk}" for run in Run.objects.order_by("pk")]
    assert Dataset.objects.get().source == "synthetic"


@pytest.mark.parametrize(
    ("query", "files"),
    [
        ("", "a b c d"),
        ("class=1", "a b d"),
        ("class=1&split=train", "a b"),
        ("class=1&size=small", "a"),
        ("class=0&size=small", ""),
        ("size=none", "c"),
        ("q=VAL/", "d"),
        ("class=99&split=x&size=²&page=x", "a b c d"),
    ],
)
def test_the_gallery_filters_by_class_split_size_and_name(client, pets, query, files):
    scenes = client.get(f"/datasets/{pets.pk}?{query}").context["data"]["scenes"]
    assert [scene["name"][0] for scene in scenes] == files.split()


def test_images_are_served_as_upright_jpegs(client, pets):
    for image, query, size in [(1, "", (100, 80)), (1, "?size=50", (50, 40)), (3, "?size=384", (100, 80))] * 2:
        response = client.get(f"/datasets/{pets.pk}/images/{image}{query}")
        assert response.content.startswith(b"\xff\xd8") and decode_image(response.content)[1:4] == (*size, 1)
    assert client.get(f"/datasets/{pets.pk}/images/4").status_code == 404


def test_the_class_table_has_worked_values_and_no_formulas(client, pets):
    text = client.get(f"/datasets/{pets.pk}/classes.csv?sort=name").content.decode("utf-8-sig")
    unsafe, cat, dog, total = csv.DictReader(io.StringIO(text))
    assert (unsafe["class"], cat["scale_mean"], total["objects"], total["images"]) == (
        f"'{UNSAFE_CLASS}",
        "40.0",
        "5",
        "3",
    )
    # The dogs are 10 x 20, 60 x 30 and 60 x 30.
    expected = {"width_mean": 43.3333, "width_std": 23.5702, "scale_mean": 46.6667, "aspect_ratio_mean": 1.5}
    assert {key: float(dog[key]) for key in expected} == expected


def test_the_health_page_filters_by_kind(client, pets):
    assert [p.file for p in client.get(f"/datasets/{pets.pk}/health?kind=image").context["problems"]] == ["train.json"]
    assert len(client.get(f"/datasets/{pets.pk}/health?kind=class").context["problems"]) == 3
    assert "gone.jpg" in client.get(f"/datasets/{pets.pk}/problems.csv").text


def test_pages_make_as_many_queries_for_a_larger_dataset_and_a_longer_list(client, pets, dataset):
    def count_queries(url):
        with CaptureQueriesContext(connection) as captured:
            assert client.get(url).status_code == 200
        return len(captured)

    for tab in ("", "/statistics", "/health"):
        assert count_queries(f"/datasets/{pets.pk}{tab}") == count_queries(f"/datasets/{dataset.pk}{tab}")
    before = count_queries("/datasets")
    Dataset.objects.bulk_create(Dataset(name="more", status="finished") for _ in range(40))
    assert count_queries("/datasets") == before


def test_a_zip_goes_from_the_browser_to_the_gallery_and_the_charts(page, run_jobs):
    page.goto("/datasets")
    page.set_input_files(
        "input[type=file]", {"name": "pets.zip", "mimeType": "application/zip", "buffer": make_zip(FILES)}
    )
    expect(page.get_by_role("heading", name="Importing")).to_be_visible()
    run_jobs()
    expect(page.locator(".tile box-viewer").first).to_have_attribute("data-drawn", "2")

    page.locator(".tile").first.click()
    page.keyboard.press("ArrowRight")
    expect(page.locator("#enlarged-name")).to_have_text("train/b.jpg")
    page.keyboard.press("Escape")
    page.select_option("select[name=split]", "val")
    expect(page.locator(".tile")).to_have_count(1)
    expect(page).to_have_url(re.compile("split=val"))
    page.go_back()
    expect(page.locator("select[name=split]")).to_have_value("")
    expect(page.locator("#legend .chip").first).to_be_visible()

    page.get_by_role("link", name="Statistics").click()
    expect(page.locator("#balance .xtick").last).to_have_text(UNSAFE_CLASS)
    expect(page.locator("#sizes .scatterlayer .point")).to_have_count(5)
    page.get_by_role("link", name="Class", exact=True).click()
    expect(page.locator(".class-table tbody th")).to_have_text([UNSAFE_CLASS, "cat", "dog"])
