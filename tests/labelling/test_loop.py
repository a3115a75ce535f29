"""The queue of unlabelled images, and training on the labelled ones."""

from webapp.runs.models import Run


def test_the_queue_offers_each_unlabelled_image_and_wraps_around(photos):
    order = photos.get("/next?count=20")["images"]
    assert sorted(order) == list(range(8)) != order
    photos.put(order[1])
    photos.put(order[2], excluded=True, clear=True)
    assert photos.get(f"/next?count=20&after={order[3]}") == {
        "images": [*order[4:], order[0]],
        "labelled": 1,
        "unlabelled": 6,
    }


def test_nothing_is_trained_before_there_are_boxes(photos):
    response = photos.post("/train")
    assert response.status_code == 422 and "no boxes yet" in response.json()["detail"]
    photos.put(0, ("cat", 1, 1, 9, 9))
    run = photos.post("/train").json()
    photos.put(1, ("cat", 1, 1, 9, 9))
    assert (run["recipe_name"], photos.post("/train").json()["id"]) == ("accurate", run["id"])
    assert photos.row.load(Run.objects.get().dataset_version).labelled.sum() == 1
