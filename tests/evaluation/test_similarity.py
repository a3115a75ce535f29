import numpy as np
import pytest

from detector.inspection import similarity
from detector.inspection.similarity import EncoderSettings, VectorTable, pool_features
from tests.training.conftest import write_random_weights


def test_pooling_weights_each_patch_by_its_area_in_the_box():
    features = np.array([[[0], [4]], [[8], [12]]], np.float16)
    boxes = np.array([[0, 0, 1, 1], [0.5, 0, 1, 0.5], [0.25, 0.5, 1, 1], [1, 1, 1, 1]])
    assert pool_features(features, boxes)[:, 0] == pytest.approx([6, 4, (8 + 2 * 12) / 3, 12])


def test_only_a_query_outside_every_cluster_has_a_low_percentile():
    generator = np.random.default_rng(0)
    centres = generator.normal(size=(5, 32))
    vectors = (centres[np.arange(100) % 4] + 0.1 * generator.normal(size=(100, 32))).astype(np.float32)
    table = VectorTable.build(np.arange(100), np.arange(100), vectors, np.arange(100, dtype=np.int32))
    familiar = table.find_neighbours(centres[2].astype(np.float32), 10, excluded_image=2)
    assert set(familiar.rows % 4) == {2}
    assert 2 not in familiar.rows
    assert familiar.percentile > 0.5
    assert table.find_neighbours(centres[4].astype(np.float32), 10).percentile == 0


def test_a_job_indexes_train_for_a_default_run_and_a_worker_searches_it(
    client, evaluation, run_jobs, inline_rpc, monkeypatch, tmp_path
):
    settings = EncoderSettings(str(write_random_weights("test_vit", tmp_path)), image_size=128, patches=8)
    monkeypatch.setattr(similarity, "choose_encoder_settings", lambda card: settings)
    url = f"/api/evaluations/{evaluation.pk}"
    dataset = evaluation.load_dataset_version()
    image = int(dataset.indices("val")[0])
    box = ",".join(map(str, dataset.truth(image).boxes[0]))
    page_url = evaluation.build_url("similar", image=image, box=box)
    assert client.get(f"{url}/similar?image={image}").status_code == 409
    assert "Index the training images" in client.get(page_url).text
    assert client.post(f"{url}/similarity-index").json()["status"] == "queued"
    assert "Indexing the training images" in client.get(page_url).text
    run_jobs()
    job = client.get(f"{url}/similarity-index").json()
    assert (job["status"], job["error"]) == ("finished", "")

    for query in ({"image": image}, {"image": image, "box": box}):
        neighbours = client.get(f"{url}/similar", query).json()["neighbours"]
        assert {neighbour["image"] for neighbour in neighbours} <= set(dataset.indices("train"))
        values = [neighbour["similarity"] for neighbour in neighbours]
        assert values == sorted(values, reverse=True)
        assert 1.001 >= values[0] > values[-1]
    nearest = neighbours[0]
    assert np.abs(dataset.truth(nearest["image"]).boxes - nearest["box"]).max(axis=1).min() < 0.1
    assert len(client.get(page_url).context["crops"]) == len(neighbours)
    for query in ("image=100000", "image=0&box=9,9,1,1", "image=0&box=9000,0,9001,5", "image=0&box=nan,0,1,1"):
        assert client.get(f"{url}/similar?{query}").status_code == 422
