import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from detector.recipe import NAMED_RECIPES, Recipe, build_recipe
from tests.pages.history import make_run
from webapp.datasets.models import Dataset
from webapp.runs.models import Run


@pytest.fixture
def dataset_row(db):
    return Dataset.objects.create(name="shapes", status="finished")


def submit_launch_form(client, url, **entered_values):
    """Post the launch form with the initial values that `url` gives it, overridden by `entered_values`."""
    form = client.get(url).context["form"]
    return client.post(
        "/runs/new", {field.html_name: entered_values.get(field.name, field.value() or "") for field in form}
    )


def test_every_recipe_value_has_an_explained_field(client, dataset_row):
    page = client.get("/runs/new").text
    for key in Recipe.model_fields:
        assert page.count(f'name="set-{key}"') == 1
        assert f'id="id_set-{key}_helptext"' in page


@pytest.mark.parametrize("name", NAMED_RECIPES)
def test_an_untouched_form_launches_the_named_recipe(client, dataset_row, name):
    response = submit_launch_form(client, f"/runs/new?dataset={dataset_row.pk}&recipe={name}")
    run = Run.objects.get()
    assert (response.url, run.get_recipe()) == (f"/runs/{run.pk}", build_recipe(name))


@pytest.mark.parametrize(
    ("entered_values", "field"),
    [
        ({"predictors": "many"}, "predictors"),
        ({"image_size": "100"}, "image_size"),
        ({"anchors": "kmeans"}, "anchors"),
        ({"backbone": "/no/such.safetensors"}, "backbone"),
        ({"backbone": "no_such_net"}, "backbone"),
        ({"matcher": "own.module:Matcher"}, "matcher"),
        ({"dataset": "999"}, "dataset"),
        ({"earlier_run": "9" * 30}, "earlier_run"),
        ({"recipe": "nothing"}, "recipe"),
    ],
)
def test_an_error_appears_beside_its_field_and_preserves_the_input(client, dataset_row, entered_values, field):
    response = submit_launch_form(client, f"/runs/new?dataset={dataset_row.pk}", name="my name", **entered_values)
    assert list(response.context["form"].errors) == [field]
    assert f'{field}_error"' in response.text
    assert 'value="my name"' in response.text
    assert not Run.objects.exists()


@pytest.mark.parametrize(
    "values",
    [
        {"minutes": 2.5},
        {"minutes": 2, "epochs": 5},
        {"epochs": None, "strides": (8, 16), "ema": True, "image_size": None, "learning_rate": 1e-5},
        {"backbone": "mobilenetv2_100.ra_in1k"},
    ],
)
def test_a_clone_has_the_same_recipe(client, dataset_row, values):
    recipe = build_recipe("thesis", values)
    source = make_run(dataset=dataset_row, recipe_name="thesis", recipe=recipe.model_dump(mode="json"), tags=["a", "b"])
    submit_launch_form(client, f"/runs/new?clone={source.pk}")
    clone = Run.objects.exclude(pk=source.pk).get()
    assert (clone.get_recipe(), clone.dataset, clone.tags) == (recipe, dataset_row, ["a", "b"])


def test_settings_that_the_head_ignores_are_left_out(client, dataset_row):
    stored = build_recipe("thesis").model_dump(mode="json") | {"edge_passes": 3}
    assert submit_launch_form(
        client, f"/runs/new?clone={make_run(dataset=dataset_row, recipe_name='thesis', recipe=stored).pk}"
    ).url
    assert Run.objects.latest("pk").get_recipe() == build_recipe("thesis")


def test_a_run_trains_on_the_labels_that_are_current_at_its_launch(client, dataset):
    label = dataset.load().classes[0]
    boxes = {"boxes": [{"label": label, "box": [1, 2, 30, 40]}]}
    assert client.put(f"/api/datasets/{dataset.pk}/images/0/labels", boxes, "application/json").status_code == 200
    assert "version 2" in client.get(submit_launch_form(client, f"/runs/new?dataset={dataset.pk}").url).text
    assert dataset.load(Run.objects.get().dataset_version).truth(0).boxes.tolist() == [[1, 2, 30, 40]]


def test_a_run_starts_from_a_copy_of_an_earlier_runs_weights(client, dataset_row):
    source = make_run(dataset=dataset_row)
    assert "earlier_run" in submit_launch_form(client, f"/runs/new?start_from={source.pk}").context["form"].errors
    source.directory.mkdir(parents=True)
    (source.directory / "model.safetensors").write_bytes(b"weights")
    submit_launch_form(client, f"/runs/new?start_from={source.pk}")
    assert Path(Run.objects.exclude(pk=source.pk).get().recipe["start_from"]).read_bytes() == b"weights"


def test_a_clone_starts_from_the_same_weights_for_anyone_and_outlives_the_original(client, member_client, dataset_row):
    source = make_run(dataset=dataset_row, name="first")
    source.directory.mkdir(parents=True)
    source.model_path.write_bytes(b"weights")
    submit_launch_form(client, f"/runs/new?start_from={source.pk}")
    second = Run.objects.latest("pk")
    source.model_path.unlink()
    second.model_path.write_bytes(b"trained further")
    assert re.search(
        "selected>The weights that .* started from", member_client.get(f"/runs/new?clone={second.pk}").text
    )
    assert submit_launch_form(member_client, f"/runs/new?clone={second.pk}").status_code == 302
    second.get_model_copy("start_from").unlink()
    clone = Run.objects.latest("pk")
    assert Path(clone.recipe["start_from"]).read_bytes() == b"weights"
    page = client.get(clone.get_absolute_url()).text
    assert "<mark>first</mark>" in page
    assert "start.safetensors" not in page


@pytest.mark.parametrize("parameter", ["clone", "start_from"])
def test_a_run_whose_dataset_was_deleted_does_not_default_to_another(client, dataset_row, parameter):
    url = f"/runs/new?{parameter}={make_run(dataset_name='birds').pk}"
    page = client.get(url).text
    assert "birds has been deleted." in page
    assert '<option value="" selected>Choose a dataset' in page
    assert submit_launch_form(client, url).context["form"].errors["dataset"] == ["Choose a dataset."]


@pytest.mark.parametrize(
    ("name", "expected_message"),
    [
        ("resnet18", None),
        ("resnet18.a1_in1k", None),
        ("resnet18.a1_in1", "did you mean resnet18.a1_in1k?"),
        ("MobileNetV3_large_100", "did you mean mobilenetv3_large_100?"),
        ("zzzz", "try mobilenetv3_large_100.ra_in1k"),
    ],
)
def test_the_api_and_studies_take_only_a_backbone_that_has_weights(client, dataset_row, name, expected_message):
    run = {"dataset": dataset_row.pk, "set": {"backbone": name}}
    study = {"dataset": dataset_row.pk, "grid": {"backbone": [name, "mobilenetv2_100.ra_in1k"]}}
    for path, body in (("/api/runs", run), ("/api/studies", study)):
        response = client.post(path, body, content_type="application/json")
        assert response.status_code == (422 if expected_message else 200)
        assert not expected_message or expected_message in response.json()["detail"]
    assert Run.objects.count() == (0 if expected_message else 3)


def test_a_filled_form_is_restored_after_signing_in_again(page, dataset):
    page.goto("/runs/new")
    page.get_by_label("Name").fill("kept")
    page.locator("[name=recipe][value=default]").check()
    expect(page.locator("#augmentation box-viewer").first).to_be_visible()
    cookies = page.context.cookies()
    page.context.clear_cookies()
    page.reload()
    assert "/login" in page.url
    page.context.add_cookies(cookies)
    page.goto("/runs/new")
    expect(page.get_by_label("Name")).to_have_value("kept")
    page.goto("/runs")
    page.goto("/runs/new")
    expect(page.get_by_label("Name")).to_have_value("")


def test_a_second_click_posts_nothing(page):
    page.goto("/runs")
    posts = []
    # A 204 response keeps the page loaded, as it is while a slow response is pending.
    page.route("**/datasets/synthetic", lambda route: (posts.append(route), route.fulfill(status=204)))
    for _ in range(2):
        page.get_by_role("button", name="Train on synthetic shapes").click()
    page.goto("/runs")
    assert len(posts) == 1


def test_the_preview_follows_the_augmentation(client, dataset):
    def post_preview(**values):
        return client.post("/runs/new/augmentation", {"dataset": dataset.pk, "recipe": "default"} | values)

    assert len(set(post_preview(**{"set-augmentation": "thesis"}).context["scenes"])) == 6
    assert len(post_preview(recipe="thesis").context["scenes"]) == 1
    assert "image_size: must be" in post_preview(**{"set-image_size": "7"}).text
