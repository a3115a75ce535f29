import csv
import io
import itertools
import re
import shutil

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from safetensors.numpy import load_file, save_file

from detector.model_card import METADATA_KEY
from tests.pages.history import make_run
from webapp.datasets import versions
from webapp.datasets.models import Dataset
from webapp.detection.models import Video
from webapp.runs.models import Run
from webapp.studies.models import Study
from webapp.studies.results import METRICS
from webapp.studies.services import get_runs


def get_figures(client, url, **query):
    return client.get(url, {"known": ""} | query).json()["figures"]


def parse_csv(response):
    return list(csv.DictReader(io.StringIO(response.content.decode("utf-8-sig"))))


def test_reproducing_the_thesis_queues_its_twenty_runs_and_draws_its_figures(client, dataset, finish):
    page = client.post("/studies", {"dataset": dataset.pk, "backbone": "mobilenetv2_100.ra_in1k"})
    runs = list(get_runs(Study.objects.get()))
    grid = [(run.recipe["predictors"], run.recipe["inflation"]) for run in runs]
    assert sorted(grid) == list(itertools.product([1, 3, 6, 9, 15], [0, 1, 2, 3]))
    shared = {
        (run.recipe_name, run.recipe["backbone"], run.recipe["seed"], run.recipe["feature_cache"]) for run in runs
    }
    assert shared == {("thesis", "mobilenetv2_100.ra_in1k", 0, True)}

    finish(runs[grid.index((9, 2))], max_iou=0.625)
    figures = {figure["title"].split(":")[0]: figure for figure in get_figures(client, page.url).values()}
    assert figures.keys() >= {f"Figure {chapter}.{number}" for chapter in "6B" for number in range(1, 7)}
    assert figures["Figure 6.1"]["panels"] == ["I = 0", "I = 1", "I = 2", "I = 3"]
    assert {(line["panel"], line["x"][0]) for line in figures["Figure 6.1"]["lines"]} == {(2, 0)}
    assert not figures["Figure B.1"]["lines"]
    assert [(line["name"], line["y"][-1]) for line in figures["Figure 6.4"]["lines"] if line["y"]] == [("I = 2", 0.625)]
    assert [(line["name"], line["panel"]) for line in figures["Figure 6.6"]["lines"] if line["y"]] == [("P = 9", 2)]
    assert figures["Max IoU by predictors and inflation"]["traces"][0]["z"][3] == [None, None, 0.625, None]


def test_seeds_are_averaged_over_the_runs_that_have_finished(client, launch, finish):
    study = launch(grid={"predictors": [1, 3], "seed": [0, 1, 2]})
    first, other, second, _, unfinished, _ = get_runs(study)
    for run, ap50 in ((first, 0.5), (second, 0.7), (unfinished, 0.1), (other, 0.25)):
        finish(run, ap50=ap50)
    Run.objects.filter(pk__in=[unfinished.pk, other.pk]).update(status="running", summary=None)

    final, provisional = (
        setting["metrics"]["ap50"] for setting in client.get(f"/api/studies/{study.pk}").json()["settings"]
    )
    assert final == pytest.approx({"mean": 0.6, "std": 0.02**0.5, "runs": 2, "final": True})
    assert provisional == {"mean": 0.25, "std": None, "runs": 1, "final": False}
    figures = get_figures(client, f"/studies/{study.pk}")
    assert figures["spread-ap50"]["traces"][0]["error_y"]["array"] == pytest.approx([0.02**0.5, None])
    line = figures["ap50"]["lines"][0]
    assert [line[part][-1] for part in ("low", "y", "high")] == pytest.approx([0.1, 1.3 / 3, 0.7])
    means = parse_csv(client.get(f"/studies/{study.pk}/means.csv"))
    assert [(row["predictors"], row["finished_runs"], row["ap50_mean"]) for row in means] == [
        ("1", "2", "0.6"),
        ("3", "0", ""),
    ]


def test_an_update_sends_only_the_figures_that_changed(client, launch, finish, dataset):
    study = launch("/api/studies/thesis")
    known = client.get(f"/studies/{study.pk}", {"known": ""}).json()["known"]
    assert get_figures(client, f"/studies/{study.pk}", known=known) == {}
    finish(get_runs(study).get(recipe__predictors=6, recipe__inflation=0))
    changed = get_figures(client, f"/studies/{study.pk}", known=known)
    assert {"scale-6", "heat-max_iou"} <= changed.keys()
    assert "scale-9" not in changed


def test_an_invalid_study_queues_nothing(client, member_client, dataset):
    def get_problems(user_client, **body):
        response = user_client.post("/api/studies", {"dataset": dataset.pk} | body, content_type="application/json")
        assert response.status_code == 422
        return response.json()["problems"]

    assert "not '99'" in get_problems(client, grid={"predictors": [1, 99]})["predictors"]
    assert (
        "only an admin"
        in get_problems(member_client, grid={"backbone": ["/srv/a.safetensors", "/srv/b.safetensors"]})["backbone"]
    )
    dataset.get_queryset().update(status="failed")
    assert "was not imported" in get_problems(client, grid={"seed": [0, 1]})["dataset"]
    assert (Study.objects.count(), Run.objects.count()) == (0, 0)


def test_a_study_is_stopped_resumed_and_deleted_as_one_by_its_owner_only(
    client, member_client, launch, django_capture_on_commit_callbacks
):
    study = launch(grid={"seed": [0, 1, 2]})
    url = f"/api/studies/{study.pk}"
    done, running, _ = get_runs(study)
    done.get_queryset().update(status="finished")
    running.get_queryset().update(status="running")
    done.directory.mkdir(parents=True)
    responses = member_client.post(f"{url}/stop"), member_client.post(f"{url}/resume"), member_client.delete(url)
    assert [response.status_code for response in responses] == [403] * 3

    def get_states():
        return list(get_runs(study).values_list("status", "stop_requested"))

    client.post(f"{url}/stop")
    assert get_states() == [("finished", False), ("running", True), ("stopped", False)]
    client.post(f"{url}/resume")
    assert get_states() == [("finished", False), ("running", False), ("queued", False)]
    with django_capture_on_commit_callbacks(execute=True):
        assert client.delete(url).status_code == 204
    assert (Run.objects.count(), done.directory.exists()) == (0, False)


@pytest.mark.parametrize(
    "grid",
    [
        {"seed": [0, 1]},
        {"inflation": [0, 2]},
        {"inflation": [0, 2], "predictors": [1, 2], "seed": [0, 1]},
        {"strides": [[16, 32], None], "ema": [True, False], "power": [2, 2.5]},
    ],
    ids=str,
)
def test_any_grid_has_its_page_and_downloads_at_every_stage(client, launch, finish, grid):
    study = launch(grid=grid)
    runs = list(get_runs(study))
    for stage in (lambda: None, lambda: finish(runs[-1]), runs[0].delete, get_runs(study).delete):
        stage()
        paths = ["", "?metric=scale_spread&rows=power&columns=ema", "/runs.csv", "/means.csv", "/study.html"]
        assert [client.get(f"/studies/{study.pk}{path}").status_code for path in paths] == [200] * len(paths)
    clone = client.get("/studies/new", {"clone": study.pk}).context["form"]
    keys, values = zip(*clone.rows, strict=True) if clone.rows else ((), ())
    client.post(
        "/studies/new",
        {name: clone.initial[name] for name in ("dataset", "recipe", "seeds")} | {"key": keys, "values": values},
    )
    assert Study.objects.last().axes == study.axes
    assert Study.objects.count() == 2


def test_the_pages_make_as_many_queries_for_twelve_runs_as_for_two(client, launch, finish):
    def count_queries(seeds):
        study = launch(grid={"seed": list(range(seeds))})
        for run in get_runs(study):
            finish(run)
        with CaptureQueriesContext(connection) as queries:
            client.get("/studies"), client.get(f"/studies/{study.pk}")
        return len(queries)

    assert count_queries(2) == count_queries(12)


def test_a_comparison_lists_only_the_settings_that_differ(client, launch, finish):
    first, second = get_runs(launch(grid={"matcher": ["imm", "argmax"]}, name="=1+1"))
    finish(second, ap50=0.5)
    ids = f"{second.pk},{first.pk}"
    compared = client.get("/api/comparison", {"runs": ids}).json()["runs"]
    assert [(run["values"], run["metrics"]["ap50"]) for run in compared] == [
        ({"matcher": "argmax"}, 0.5),
        ({"matcher": "imm"}, None),
    ]
    rows = parse_csv(client.get("/studies/compare.csv", {"runs": [second.pk, first.pk]}))
    assert (rows[0]["name"], rows[0]["matcher"], "predictors" in rows[0]) == ("'=1+1 · matcher=argmax", "argmax", False)
    html = re.sub(r">\s+<", "><", client.get(f"/studies/compare?runs={ids}").text)
    assert '<th scope="row">matcher</th><td>argmax</td><td>imm</td>' in html
    assert get_figures(client, "/studies/compare", runs=ids)["ap50"]["lines"][0]["y"][-1] == 0.5


def test_a_comparison_says_what_is_wrong_with_its_url(client):
    assert b"There is no run 404" in client.get("/studies/compare?runs=404").content
    assert b"by their ids" in client.get("/studies/compare?runs=1,x").content
    assert b"At most 50 runs" in client.get("/studies/compare", {"runs": list(range(51))}).content


def test_specialisation_is_measured_within_a_level(client, launch, finish):
    run = get_runs(launch(grid={"predictors": [2, 3]})).first()
    finish(run)
    rows = [{"scale": scale, "aspect_ratio": 1, "match_ratio": 0.25} for scale in (10, 15, 100, 110)]
    run.get_queryset().update(summary={"predictors": rows})
    metrics = client.get("/api/comparison", {"runs": run.pk}).json()["runs"][0]["metrics"]
    assert (metrics["scale_spread"], metrics["aspect_spread"], metrics["least_match_ratio"]) == (1.5, 1, 0.25)


def test_errors_side_by_side_is_offered_only_for_two_runs_with_models(client, trained_run):
    other = make_run(status="failed")
    url = f"/studies/compare?runs={trained_run.pk},{other.pk}"
    assert "Errors side by side" not in client.get(url).text
    shutil.copytree(trained_run.directory, other.directory)
    assert "Errors side by side" in client.get(url).text


def test_only_the_thesis_recipe_gets_the_figure_numbers_and_every_study_has_ap_curves(client, launch):
    own, thesis = (
        get_figures(client, f"/studies/{launch(recipe=name, grid={'inflation': [0, 2], 'predictors': [6, 9]}).pk}")
        for name in ("default", "thesis")
    )
    assert [any("Figure 6" in figure["title"] for figure in figures.values()) for figures in (own, thesis)] == [
        False,
        True,
    ]
    assert {"ap", "ap50"} <= own.keys() & thesis.keys()


def test_a_study_counts_only_the_seeds_that_it_still_has(client, launch):
    study = launch(grid={"predictors": [1, 3], "seed": [0, 1]})
    get_runs(study).last().delete()
    page = " ".join(client.get(f"/studies/{study.pk}").text.split())
    assert "seed 0, 1 (3 of these 4 runs)" in page
    assert "over 1 to 2 seeds" in page
    get_runs(study).last().delete()
    assert "seed 0</p>" in client.get(f"/studies/{study.pk}").text


@pytest.mark.parametrize(
    ("rows", "message"),
    [({"": "1, 2"}, "choose one for the values 1, 2"), ({"predictors": "1, 1"}, "1 is given twice")],
)
def test_the_form_refuses_a_row_without_a_setting_and_a_repeated_value(client, dataset, rows, message):
    form_data = {
        "dataset": dataset.pk,
        "recipe": "default",
        "seeds": "0, 1",
        "key": [*rows],
        "values": [*rows.values()],
    }
    assert message in client.post("/studies/new", form_data).text
    assert not Study.objects.exists()


def test_the_clone_of_a_study_whose_dataset_is_deleted_asks_for_one(client, launch, dataset):
    study = launch(grid={"seed": [0, 1]})
    Dataset.objects.create(name="other", status="finished")
    dataset.name = "renamed"
    dataset.delete()
    form = client.get("/studies/new", {"clone": study.pk}).context["form"]
    assert '<option value="" selected>' in str(form["dataset"])
    assert form["dataset"].help_text == "renamed has been deleted."


def get_compared_ap(client, runs, **query):
    """Return each row's run id, its AP, and whether that is marked as the best."""
    rows = client.get("/studies/compare", {"runs": [run.pk for run in runs]} | query).context["rows"]
    return [(row.scored.run.pk, cell.mean, best) for row in rows for cell, best in [row.cells[[*METRICS].index("ap")]]]


def test_a_comparison_sorts_and_marks_the_best_score_that_is_not_of_a_sample(client, launch, finish):
    runs = low, sampled, high, queued = list(get_runs(launch(grid={"seed": [0, 1, 2, 3]})))
    for run, ap in ((low, 0.1), (sampled, 0.9), (high, 0.5)):
        finish(run, ap=ap)
    sampled.get_queryset().update(ap50_sampled=True)
    expected = [(sampled.pk, 0.9, False), (high.pk, 0.5, True), (low.pk, 0.1, False), (queued.pk, None, False)]
    assert get_compared_ap(client, runs, sort="ap") == expected
    assert get_compared_ap(client, runs, sort="-ap") == [*expected[2::-1], expected[3]]
    assert '0.900 <abbr class="sampled"' in client.get("/studies/compare", {"runs": sampled.pk}).text
    assert parse_csv(client.get("/studies/compare.csv", {"runs": sampled.pk}))[0]["ap_of_sample"] == "true"

    sampled.refresh_from_db()
    sampled.evaluations.create(dataset=sampled.dataset, split="val", step=sampled.step, status="finished", ap=0.8)
    assert get_compared_ap(client, runs, sort="ap")[0] == (sampled.pk, 0.8, True)


def test_runs_that_were_validated_on_different_labels_can_be_scored_on_the_newest(client, owner, trained_run, run_jobs):
    dataset = trained_run.dataset
    later = make_run(status="finished", dataset=dataset)
    shutil.copytree(trained_run.directory, later.directory, dirs_exist_ok=True)
    query = {"runs": f"{trained_run.pk},{later.pk}"}
    for split in ("train", "val"):
        url = f"/api/datasets/{dataset.pk}/images/{dataset.load().indices(split)[0]}/labels"
        client.put(url, {"boxes": []}, content_type="application/json")
        dataset.refresh_from_db()
        later.get_queryset().update(dataset_version=versions.ensure_current_version(owner, dataset).number)
        assert ("validated on different labels" in client.get("/studies/compare", query).text) == (split == "val")
    assert "version=3" in client.post("/studies/compare/newest", query).url
    assert [ap for _, ap, _ in get_compared_ap(client, [trained_run, later], version=3)] == [None, None]
    run_jobs()
    newest_ap = later.evaluations.get(dataset_version=3).ap
    assert [ap for _, ap, _ in get_compared_ap(client, [trained_run, later], version=3)] == [newest_ap] * 2


def copy_model(source_run, run, **card_changes):
    """Give `run` the model of `source_run`, with `card_changes` applied to its model card."""
    card = source_run.model_card.model_copy(update=card_changes)
    run.directory.mkdir(parents=True)
    save_file(load_file(source_run.model_path), run.model_path, {METADATA_KEY: card.model_dump_json()})


@pytest.mark.parametrize(
    ("fingerprints", "dataset_name", "is_comparable"),
    [(("a", "a"), "", True), (("a", "b"), "", False), (("", ""), "", False), (("a", "b"), "one name", False)],
)
def test_runs_without_a_dataset_are_ranked_only_if_their_fingerprints_match(
    client, trained_run, finish, fingerprints, dataset_name, is_comparable
):
    runs = [make_run(imported=True, dataset_name=dataset_name) for _ in fingerprints]
    for run, fingerprint, ap in zip(runs, fingerprints, (0.2, 0.7), strict=True):
        finish(run, ap=ap)
        copy_model(trained_run, run, dataset=fingerprint)
    assert get_compared_ap(client, runs) == [(runs[0].pk, 0.2, False), (runs[1].pk, 0.7, is_comparable)]
    query = {"runs": f"{runs[0].pk},{runs[1].pk}"}
    assert ("not known to share a dataset" in client.get("/studies/compare", query).text) != is_comparable
    assert client.get("/api/comparison", query).json()["datasets_differ"] != is_comparable


def test_a_comparison_uses_the_values_that_auto_resolved_to(client, trained_run):
    resolved = trained_run.model_card.recipe
    assert trained_run.recipe["width"] is None
    explicit = make_run(recipe=resolved.model_dump(mode="json") | {"width": 2 * resolved.width})
    query = {"runs": f"{trained_run.pk},{explicit.pk}"}
    widths = [resolved.width, 2 * resolved.width]
    assert [run["values"] for run in client.get("/api/comparison", query).json()["runs"]] == [
        {"width": width} for width in widths
    ]
    assert client.get("/studies/compare", query).context["differences"]["width"] == list(map(str, widths))
    assert [int(row["width"]) for row in parse_csv(client.get("/studies/compare.csv", query))] == widths


def test_deleting_a_study_keeps_the_videos_of_other_users(client, owner, member, launch):
    study = launch(grid={"seed": [0, 1]})
    for user in (owner, member):
        get_runs(study).first().videos.create(owner=user, name="clip.mp4")
    assert client.delete(f"/api/studies/{study.pk}").status_code == 204
    assert [video.owner for video in Video.objects.all()] == [member]
