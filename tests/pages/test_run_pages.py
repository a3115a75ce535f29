"""The HTML of a run's pages, tested without a browser."""

import re
from importlib import import_module

from django.apps import apps

from tests.pages.history import make_run, make_start_event, make_step_event, make_validation_event, record_events
from webapp.runs.charts import build_figure
from webapp.runs.curves import load_curves
from webapp.runs.models import Run

SAMPLED_MARKER = 'class="sampled"'


def fetch_html(client, url):
    """Return the response body with each line break and its indentation replaced by one space."""
    return re.sub(r"\s*\n\s*", " ", client.get(url).text)


def get_hollow_markers(run):
    return build_figure("ap50", load_curves(Run.objects.get(pk=run.pk)))["lines"][0].get("hollow")


def test_a_sampled_score_is_marked_until_the_full_split_is_scored(client):
    run = record_events(
        make_run(),
        [make_start_event(), make_step_event(0), make_step_event(1), make_validation_event(2, 0.6, sample=True)],
    )
    assert SAMPLED_MARKER in client.get("/runs").text
    assert client.get(f"/runs/{run.pk}").text.count(SAMPLED_MARKER) == 2
    record_events(run, [make_step_event(2), make_validation_event(3, 0.5)])
    assert SAMPLED_MARKER not in client.get("/runs").text + client.get(f"/runs/{run.pk}").text
    assert get_hollow_markers(run) == [True, False]
    table = client.get(f"/runs/{run.pk}/curves.csv?chart=ap50").getvalue().decode().split()
    assert table == ["step,val_ap50,val_sample", "2,0.6,true", "3,0.5,false"]


def test_a_run_that_had_no_time_for_the_full_split_claims_no_ap(client):
    summary = {"ap": None, "ap50": None, "sample": {"ap": 0.3, "ap50": 0.6}, "steps": 2, "seconds": 9}
    events = [
        make_start_event(),
        make_step_event(0),
        make_validation_event(2, 0.6, sample=True),
        {"kind": "end", "step": 2, "summary": summary},
    ]
    page = client.get(f"/runs/{record_events(make_run(), events).pk}").text
    assert 'n/a <span class="sampled">0.600</span>' in page
    assert "scores the whole split" in page
    assert "0.600" not in client.get("/runs").text


def test_stored_validations_are_marked_by_the_size_of_their_split(dataset):
    split_size = len(dataset.load().indices("val"))

    def create_stored_run(counts, **fields):
        events = [
            make_validation_event(index) | {"images": count, "sample": None} for index, count in enumerate(counts)
        ]
        return record_events(make_run(**fields), [make_start_event(), make_step_event(0), *events])

    runs = [
        create_stored_run([4, split_size], dataset=dataset),
        create_stored_run([4, split_size - 1], dataset=dataset),
        create_stored_run([4, 9]),
    ]
    import_module("webapp.runs.migrations.0004_sampled_scores_and_dataset_version").mark_samples(apps, None)
    assert [get_hollow_markers(run) for run in runs] == [[True, False], [True, True], [True, False]]
    assert list(Run.objects.filter(ap50_sampled=True)) == [runs[1]]


def test_a_backbone_download_shows_its_progress(client):
    phase = {"kind": "phase", "step": 0, "name": "downloading the backbone", "done": 5 << 20, "total": 20 << 20}
    run = record_events(make_run(status="running"), [phase | {"code": "download_backbone"}])
    page = fetch_html(client, f"/runs/{run.pk}")
    assert "5.0\xa0MB of 20.0\xa0MB" in page
    assert f'value="{5 << 20}" max="{20 << 20}"' in page
    assert (
        "Downloading" not in client.get(f"/runs/{record_events(run, [make_start_event(), make_step_event(0)]).pk}").text
    )


def test_a_stopped_run_counts_the_time_that_it_trained_and_not_its_pauses(client):
    # Events are a second apart. The first attempt contributes 5 s up to its checkpoint, and the second 3 s.
    run = record_events(make_run(status="stopped"), [make_start_event(), *map(make_step_event, range(20))])
    record_events(
        run,
        [
            {"kind": "resume", "step": 5, "kept": 6},
            make_step_event(5),
            make_step_event(6),
            {"kind": "stopped", "step": 7},
        ],
    )
    assert "<dt>Training time</dt> <dd>8 s</dd>" in fetch_html(client, f"/runs/{run.pk}")


def test_the_tabs_keep_the_chosen_dataset_and_split(client):
    run = make_run()
    page = client.get(f"/runs/{run.pk}/use?dataset=7&split=test&page=3").text
    assert f'<a href="/runs/{run.pk}/errors?dataset=7&amp;split=test">Errors</a>' in page


def test_the_heading_of_any_tab_follows_the_run(client):
    run = make_run(status="stopped")
    url = f"/runs/{run.pk}/head?status=stopped"
    assert url in client.get(f"/runs/{run.pk}/use").text
    assert client.get(url).status_code == 204
    run.get_queryset().update(status="running")
    assert "head?status=running" in client.get(url).text
