"""The "What next" cards on a run's page."""

from tests.pages.history import make_run
from tests.pages.test_launch import submit_launch_form
from webapp.runs.models import Run


def get_cards(client, run):
    response = client.get(f"/runs/{run.pk}/recommendations")
    return {recommendation.code: url for recommendation, url in response.context["cards"]}


def test_a_card_fills_in_the_launch_form_with_one_setting_changed(client, trained_run):
    assert f"/runs/{trained_run.pk}/recommendations" in client.get(trained_run.get_absolute_url()).text
    submit_launch_form(client, get_cards(client, trained_run)["undertrained"])
    new_run = Run.objects.latest("pk")
    assert new_run.dataset == trained_run.dataset
    assert new_run.recipe == trained_run.recipe | {"epochs": 4 * trained_run.recipe["epochs"]}


def test_only_an_active_run_is_polled_and_a_run_without_a_dataset_has_no_cards(client, trained_run):
    assert "hx-get" in client.get(f"/runs/{make_run(status='running').pk}/recommendations").text
    assert not client.get(f"/runs/{make_run(status='failed').pk}/recommendations").text.strip()
    trained_run.update_fields(dataset=None)
    assert not client.get(f"/runs/{trained_run.pk}/recommendations").text.strip()
