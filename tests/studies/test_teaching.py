"""Making a fast model from an accurate run."""

import shutil

import pytest
from django.conf import settings
from playwright.sync_api import expect

from detector.recipe import build_recipe
from tests.fixtures.data import create_finished_run
from tests.pages.history import make_run
from tests.pages.test_launch import submit_launch_form
from tests.platform.journey import build_toy_settings
from webapp.runs.models import Run


@pytest.fixture
def teacher(owner, dataset, accurate_run_directory):
    return create_finished_run(accurate_run_directory, build_recipe("accurate", {"minutes": 3}), owner, dataset)


def test_one_click_queues_one_default_run_with_its_own_copy_of_the_teacher(member_client, teacher):
    assert "Make a fast model" in member_client.get(teacher.get_absolute_url()).text
    url, repeated_url = (member_client.post(f"/runs/{teacher.pk}/fast").url for _ in range(2))
    student = Run.objects.exclude(pk=teacher.pk).get()
    assert url == repeated_url == student.get_absolute_url()
    copy = student.get_model_copy("teacher")
    assert student.get_recipe() == build_recipe("default", {"minutes": 3, "teacher": str(copy)})
    assert (student.dataset, student.teacher_run) == (teacher.dataset, teacher)
    assert copy.read_bytes() == teacher.model_path.read_bytes()


def test_the_student_has_the_budget_and_the_data_settings_of_its_teacher(client, teacher):
    values = {"minutes": None, "epochs": 7, "image_size": 224, "tile": 640, "horizontal_flip": False}
    teacher.update_fields(recipe=teacher.recipe | values)
    client.post(f"/runs/{teacher.pk}/fast")
    assert teacher.student.recipe.items() >= values.items()


def test_only_a_finished_accurate_run_with_its_dataset_is_offered(client, dataset):
    accurate = build_recipe("accurate").model_dump(mode="json")
    for run in make_run(dataset=dataset), make_run(recipe=accurate), make_run(recipe=accurate, status="stopped"):
        assert "fast model" not in client.get(run.get_absolute_url()).text
        assert client.post(f"/api/runs/{run.pk}/fast").status_code == 409
        assert client.get(f"/api/runs/{run.pk}/teacher").status_code == 409


def test_a_member_names_a_teacher_by_its_id_and_never_by_its_path(member_client, teacher):
    def launch(**body):
        return member_client.post("/api/runs", {"dataset": teacher.dataset_id} | body, "application/json")

    assert launch(teacher=teacher.pk).json()["teacher"] == teacher.pk
    assert list(launch(set={"teacher": str(teacher.directory)}).json()["problems"]) == ["teacher"]
    assert list(launch(teacher=make_run().pk).json()["problems"]) == ["teacher"]


def test_clones_and_controls_keep_the_teacher_after_its_run_is_deleted(client, member_client, teacher):
    weights = teacher.model_path.read_bytes()
    student = Run.objects.get(pk=client.post(f"/api/runs/{teacher.pk}/fast").json()["id"])
    submit_launch_form(member_client, f"/runs/new?clone={student.pk}")
    assert Run.objects.latest("pk").teacher_run == teacher
    shutil.rmtree(teacher.directory)
    teacher.delete()
    student.get_queryset().update(status="finished")
    assert submit_launch_form(member_client, f"/runs/new?clone={student.pk}").status_code == 302
    assert member_client.post(f"/api/runs/{student.pk}/control").status_code == 200
    assert [run.get_model_copy("teacher").read_bytes() == weights for run in Run.objects.all()] == [True] * 18


@pytest.mark.usefixtures("inline_rpc")
def test_student_and_teacher_are_compared_once_the_student_has_trained(page, client, teacher, run_jobs, tmp_path):
    page.goto(teacher.get_absolute_url())
    page.get_by_role("button", name="Make a fast model").click()
    expect(page.locator("#pair")).to_contain_text("Both are timed when this run has finished.")
    student = teacher.student
    short_settings = build_toy_settings(tmp_path) | {"minutes": None, "epochs": 1}
    moved_teacher = {"teacher": str(student.get_model_copy("teacher")).replace(str(settings.HOME), "/an/earlier/home")}
    student.get_queryset().update(recipe=student.recipe | short_settings | moved_teacher)
    run_jobs()
    expect(page.locator("#pair")).to_contain_text("From an image file to its boxes, on CPU")

    pair = client.get(f"/api/runs/{student.pk}/teacher").json()
    for role, run, row in zip(("teacher", "student"), (teacher, teacher.student), (1, 2), strict=True):
        side = pair[role]
        assert (side["ap"], side["megabytes"]) == (run.summary["ap"], run.model_path.stat().st_size / 1e6)
        assert side["detect_ms"] > 0
        expected = [f"{side['ap']:.3f}", f"{side['ap50']:.3f}", f"{side['detect_ms']:.1f}", f"{side['megabytes']:.1f}"]
        assert page.locator("#pair tr").nth(row).locator("td").all_inner_texts() == expected
    assert pair["same_labels"]
