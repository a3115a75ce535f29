import pytest
from playwright.sync_api import expect
from scipy.stats import ttest_ind

from detector.recipe import NAMED_RECIPES, build_recipe
from webapp.runs.models import Run
from webapp.studies.control import build_variants, draw_conclusion
from webapp.studies.models import Study
from webapp.studies.services import get_runs

NOISE = (-0.004, 0, 0.004)


def make_scores(**means):
    return {name: [mean + offset for offset in NOISE] for name, mean in means.items()}


@pytest.mark.parametrize(
    ("scores", "expected_prefix"),
    [
        (
            make_scores(IMM=0.5, a=0.4, b=0.45),
            "IMM is helping: its AP is 0.050 ± 0.009 above that of the best control, b",
        ),
        (make_scores(IMM=0.5, a=0.4, b=0.495), "It is too close to tell: IMM's AP is 0.005 ± 0.009 above that of b"),
        (make_scores(IMM=0.5, a=0.53, b=0.5), "IMM is not helping: its AP is 0.030 ± 0.009 below that of a"),
        (make_scores(IMM=0.5, a=0.45) | {"b": [0.1, 0.6]}, "It is too close to tell"),
        ({"IMM": [0, 0], "a": [0, 0]}, "It is too close to tell"),
        (make_scores(IMM=0.5) | {"a": [0.1]}, "There is no answer, as a has fewer than two"),
    ],
)
def test_the_conclusion_claims_only_what_the_seeds_support(scores, expected_prefix):
    assert draw_conclusion(scores, finished=True).sentence.startswith(expected_prefix)


def test_the_uncertainty_is_welchs_interval():
    scores = {"IMM": [0.31, 0.35, 0.32], "a": [0.2, 0.3]}
    (difference,) = draw_conclusion(scores, finished=True).differences
    expected = ttest_ind(*scores.values(), equal_var=False).confidence_interval()
    assert (difference.mean - difference.margin, difference.mean + difference.margin) == pytest.approx(expected)


def create_run(dataset, name="default", **values):
    recipe = build_recipe(name, values).model_dump(mode="json")
    return Run.objects.create(name="mine", dataset=dataset, status="finished", recipe_name=name, recipe=recipe)


def test_one_click_trains_the_same_recipe_and_each_control_with_three_seeds(member_client, dataset, finish):
    run = create_run(dataset, minutes=2, predictors=4, seed=7)
    url, repeated_url = (member_client.post(f"/runs/{run.pk}/control").url for _ in range(2))
    study = Study.objects.get()
    assert url == repeated_url == f"/studies/{study.pk}"
    runs = list(get_runs(study))
    overrides = [{key: value for key, value in member.recipe.items() if value != run.recipe[key]} for member in runs]
    single = {"predictors": 1}
    controls = [{"inflation": 0}, single, {"matcher": "argmax", "anchors": "kmeans"}, single | {"matcher": "tal"}]
    assert overrides == [values | seed for seed in ({}, {"seed": 8}, {"seed": 9}) for values in ({}, *controls)]
    assert "The answer comes once" in member_client.get(url).text

    for study_run in runs:
        finish(
            study_run,
            ap={"IMM": 0.5, "tal": 0.45}.get(study_run.member.variant, 0.4) + NOISE[study_run.recipe["seed"] - 7],
        )
    conclusion = member_client.get(f"/api/studies/{study.pk}").json()["answer"]
    assert conclusion["verdict"] == "helps"
    assert "0.050 ± 0.009 above that of the best control, tal" in conclusion["sentence"]
    assert all(conclusion["sentence"] in member_client.get(url + path).text for path in ("", "/study.html"))


def test_a_single_predictor_with_no_refinement_can_reach_every_size():
    controls = build_variants(build_recipe(values={"head": "independent"}))
    assert controls["P = 1"]["reach"] == controls["tal"]["reach"] == 10


@pytest.mark.parametrize(
    ("name", "values"),
    [*((name, {}) for name in NAMED_RECIPES), ("default", {"matcher": "argmax", "anchors": "kmeans"})],
)
def test_every_recipe_that_imm_can_train_has_controls(client, dataset, name, values):
    response = client.post(f"/api/runs/{create_run(dataset, name, **values).pk}/control")
    assert (response.status_code, Run.objects.count()) == ((409, 1) if name == "faster-rcnn" else (200, 16))


def test_the_button_on_a_finished_run_leads_to_its_study(page, trained_run):
    trained_run.update_fields(summary=trained_run.summary | {"seconds": 120})
    page.goto(trained_run.get_absolute_url())
    questions = []
    page.once("dialog", lambda dialog: questions.append(dialog.message) or dialog.dismiss())
    page.get_by_role("button", name="Is IMM helping?").click()
    assert questions == ["Queue 15 runs with this run's budget? On one worker they take about 30 min."]
    assert not Study.objects.exists()
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Is IMM helping?").click()
    expect(page.locator("#answer")).to_contain_text("The answer comes once")
    assert Study.objects.get().control_of == trained_run
