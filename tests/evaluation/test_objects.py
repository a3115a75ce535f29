import io
import re

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from detector.data.dataset import Flag
from detector.data.image_signatures import THUMBNAIL
from detector.evaluation.coco import compute_error_costs
from detector.evaluation.slices import build_object_table, find_weak_slices
from detector.evaluation.store import save_evalset
from tests.evaluation.cases import make_dataset, make_evalset, match_evalset
from webapp.evaluations.crops import CropGrid
from webapp.evaluations.models import Evaluation

SMALL = (0, 0, 20, 20)
LARGE = (100, 100, 300, 300)
OTHER_LARGE = (500, 500, 700, 700)


def list_weak_slices(truth, detected, dark_images=()):
    dataset = make_dataset(*truth)
    dataset.image_signatures[:, THUMBNAIL] = 200
    dataset.image_signatures[list(dark_images), THUMBNAIL] = 20
    table = build_object_table(match_evalset(make_evalset(truth, detected)), 0.5, dataset)
    return [(item.label, item.bands, item.matched_count, item.object_count) for item in find_weak_slices(table)]


def test_a_weak_size_is_listed_once_and_not_again_for_each_class():
    truth = [[(name, SMALL), (name, LARGE)] for name in ("cat", "dog") * 30]
    detected = [[(name, LARGE, 0.9)] for name in ("cat", "dog") * 30]
    assert list_weak_slices(truth, detected) == [(None, {"size": 0}, 0, 60)]


def test_a_class_that_fails_in_dark_images_is_the_weakest_slice():
    truth = [[("cat", LARGE), ("dog", OTHER_LARGE)]] * 90
    detected = [[("cat", LARGE, 0.9)]] * 30 + [[("cat", LARGE, 0.9), ("dog", OTHER_LARGE, 0.9)]] * 60
    assert list_weak_slices(truth, detected, dark_images=range(30))[0] == (1, {"brightness": 0}, 0, 30)


def test_slices_with_few_objects_or_few_images_are_not_listed():
    matched = [[("cat", LARGE, 0.9)]] * 50
    assert list_weak_slices([[("cat", LARGE)]] * 50 + [[("dog", LARGE)]] * 19, matched + [[]] * 19) == []
    assert list_weak_slices([[("cat", LARGE)]] * 50 + [[("dog", LARGE)] * 40], [*matched, []]) == []


@pytest.mark.parametrize(
    ("kind", "extra_detections"),
    [
        ("missed", []),
        ("wrong_class", [("dog", OTHER_LARGE, 0.95)]),
        ("poor_box", [("cat", (500, 500, 700, 560), 0.95)]),
        ("background", [("cat", (800, 800, 900, 900), 0.95), ("cat", OTHER_LARGE, 0.5)]),
        ("duplicate", [("cat", LARGE, 0.8), ("cat", OTHER_LARGE, 0.5)]),
    ],
)
def test_only_the_error_type_that_is_present_has_a_cost(kind, extra_detections):
    truth = [[("cat", LARGE), ("cat", OTHER_LARGE), ("cat", SMALL, Flag.DIFFICULT)]]
    costs = compute_error_costs(make_evalset(truth, [[("cat", LARGE, 0.9), *extra_detections]]))
    assert costs.pop(kind) > 0.1
    assert set(costs.values()) == {0}


def test_poor_boxes_in_a_crowded_image_are_not_taken_for_background():
    boxes = [(30 * column, 30 * row, 30 * column + 20, 30 * row + 20) for row in range(15) for column in range(20)]
    detections = [("cat", (x1, y1, x2, y2 - 14 * (index % 2)), 0.9) for index, (x1, y1, x2, y2) in enumerate(boxes)]
    costs = compute_error_costs(make_evalset([[("cat", box) for box in boxes]], [detections]))
    assert costs["poor_box"] > 0.5
    assert costs["background"] == costs["missed"] == 0


def test_the_objects_agree_with_the_report_and_each_attribute_partitions_them(client, evaluation):
    def get_objects(**query):
        return client.get(f"/api/evaluations/{evaluation.pk}/objects", query).json()

    report = evaluation.load_report()
    listing = get_objects()
    assert listing["objects"] == report["objects"]
    assert listing["recall"] == pytest.approx(report["best"]["recall"], abs=1e-6)
    assert {kind: get_objects(error=kind)["count"] for kind in report["errors"]} == report["errors"]
    for name, metrics in report["classes"].items():
        assert get_objects(label=name)["recall"] == metrics["recall"]
    levels = "low", "medium", "high"
    for name, bands in {"size": ("small", "medium", "large"), "brightness": levels, "crowding": levels}.items():
        counts = [get_objects(**{name: band})["count"] for band in bands]
        assert sum(counts) == listing["count"] > max(counts)
    image = listing["items"][0]["image"]
    file = evaluation.load_dataset_version().files[image]
    assert {item["image"] for item in get_objects(file=file.upper())["items"]} == {image}

    page_url = evaluation.build_url("errors", view="objects")
    for query in ("label=unicorn", "size=tiny", "iou=2", "score=nan"):
        assert client.get(f"/api/evaluations/{evaluation.pk}/objects?{query}").status_code == 422
        assert client.get(f"{page_url}&{query}").status_code == 422
    assert len(client.get(f"{page_url}&page=999").context["crops"]) > 0


def test_gained_and_lost_objects_are_those_of_the_common_images(client, evaluation, owner):
    evalset = evaluation.load_evalset()
    run = type(evaluation.run).objects.create(name="other", owner=owner, recipe={})
    fields = {"dataset": evaluation.dataset, "split": "val", "step": 0, "status": "finished", "threshold": 2}
    blind = Evaluation.objects.create(run=run, **fields)
    blind.directory.mkdir()
    common = evalset.with_current_labels(evaluation.load_dataset_version(), np.arange(3, len(evalset.images)))
    save_evalset(common, blind.evalset_path)

    def list_boxes(source, **query):
        items = client.get(f"/api/evaluations/{source.pk}/objects", query).json()["items"]
        return sorted((item["image"], item["box"]) for item in items)

    expected = [item for item in list_boxes(evaluation, error="correct") if item[0] in common.images]
    assert expected
    assert list_boxes(evaluation, versus=blind.pk, change="gained") == expected
    assert list_boxes(evaluation, versus=blind.pk, change="lost") == []
    assert list_boxes(blind, versus=evaluation.pk, change="lost") == expected


def test_a_crop_is_a_square_around_its_box(client, dataset):
    crop = CropGrid(dataset).describe_crop(0, [40, 50, 90, 75])
    assert "box=30%2C28%2C100%2C98" in crop["src"]
    assert crop["inset"] == "31.4% 14.3% 32.9% 14.3%"
    assert Image.open(io.BytesIO(client.get(crop["src"]).content)).size == (70, 70)
    assert client.get(crop["src"].replace("size=256", "size=0")).status_code == 404


def test_a_size_tile_opens_its_objects_whose_filters_are_in_the_url(page, evaluation):
    listing = page.request.get(f"/api/evaluations/{evaluation.pk}/objects?size=medium").json()
    page.goto(evaluation.build_url("evaluation"))
    expect(page.locator("#slices")).not_to_contain_text("Loading")
    page.get_by_role("link", name="AP medium").click()
    expect(page.locator("#slice")).to_contain_text(f"{listing['found']} of {listing['objects']} objects found")
    page.locator(".kinds").get_by_text("Correct").click()
    expect(page).to_have_url(re.compile("size=medium&error=correct$"))
    page.reload()
    expect(page.locator(".crop")).to_have_count(listing["found"])
    expect(page.locator(".crop img").first).not_to_have_js_property("naturalWidth", 0)
    page.locator(".crop a").first.click()
    expect(page.locator(".findings .chip").first).to_be_visible()
