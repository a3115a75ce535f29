"""The editor in Chromium, on images of 100 x 80 pixels. tests/js covers merging, history and retries."""

import pytest
from playwright.sync_api import expect

from tests.data.builders import CAT, DOG
from tests.helpers import wait_until
from tests.labelling.browsing import click_point, drag_pointer, open_editor, wait_for_saved_boxes

BIRD = ("bird", 60, 5, 90, 25)


def make_approximate_boxes(*boxes):
    return [(label, *(pytest.approx(edge, abs=0.3) for edge in box)) for label, *box in boxes]


def test_boxes_are_drawn_moved_resized_and_undone(page, photos):
    open_editor(page, photos, 0)
    drag_pointer(page, (40, 30), (10, 10))
    page.get_by_role("textbox", name="What is in this box?").fill("cat")
    page.keyboard.press("Enter")
    expect(page.locator("#state")).to_have_text("Not confirmed")
    drag_pointer(page, (25, 20), (35, 25))
    drag_pointer(page, (50, 35), (120, 60))
    assert wait_for_saved_boxes(page, photos, 0) == make_approximate_boxes(("cat", 20, 15, 100, 60))

    page.keyboard.press("Control+z")
    assert wait_for_saved_boxes(page, photos, 0) == make_approximate_boxes(("cat", 20, 15, 50, 35))
    page.keyboard.press("Control+y")
    click_point(page, (60, 40))
    page.keyboard.press("d")
    page.keyboard.type("/<b>dog\n")
    expect(page.locator("#classes [aria-pressed=true]")).to_contain_text("<b>dog")
    assert (
        wait_for_saved_boxes(page, photos, 0) == make_approximate_boxes(("<b>dog", 20, 15, 100, 60))
        and photos.get_labels(0)["boxes"][0]["difficult"]
    )

    page.keyboard.press("r")
    page.get_by_role("textbox", name="New name for <b>dog").fill("cat")
    expect(page.get_by_text("This merges the two")).to_be_visible()
    page.keyboard.press("Enter")
    expect(page.locator("#classes li")).to_have_text(["1cat1"])
    for key in ("]", "Delete", "x"):
        page.keyboard.press(key)
    assert wait_for_saved_boxes(page, photos, 0) == [] and photos.get_counts() == (8, 7, 1, 0)


def test_a_class_name_typed_before_the_image_arrives_is_not_taken_for_shortcuts(page, photos):
    held_routes = []
    page.route("**/labels", lambda route: held_routes.append(route), times=1)
    page.goto(f"/datasets/{photos.number}/label?image=0")
    page.get_by_label("Find or add a class").fill("o")
    wait_until(lambda: page.wait_for_timeout(1) or held_routes, what="the request for the labels")
    held_routes[0].continue_()
    expect(page.locator("#state")).to_have_text("Unlabelled")
    page.keyboard.type("x\n")
    expect(page.locator("#classes [aria-pressed=true]")).to_contain_text("ox")


def test_a_dropped_connection_and_a_reload_lose_nothing(page, pets):
    open_editor(page, pets, 2)
    page.route("**/labels", lambda route: route.abort() if route.request.method == "PUT" else route.continue_())
    drag_pointer(page, BIRD[1:3], BIRD[3:])
    expect(page.locator("#saving")).to_contain_text("Not saved yet")
    dialog_types = []
    page.on("dialog", lambda dialog: dialog_types.append(dialog.type) or dialog.accept())
    page.goto("/datasets")
    assert dialog_types == ["beforeunload"]
    page.unroute("**/labels")
    assert pets.get_boxes(2) == [CAT]
    open_editor(page, pets, 0)
    page.wait_for_function("() => !Object.keys(localStorage).some(key => key.startsWith('immlab-labels'))")
    assert pets.get_boxes(2) == make_approximate_boxes(CAT, ("cat", *BIRD[1:]))
    page.problems.clear()  # Chromium logs the aborted request


def test_a_second_persons_change_is_shown_and_both_are_kept(page, pets):
    open_editor(page, pets, 0)
    pets.put(0, DOG, ("fox", 1, 1, 9, 9), excluded=True)
    drag_pointer(page, BIRD[1:3], BIRD[3:])
    expect(page.locator("#conflict")).to_contain_text("this image is excluded")
    assert pets.get_boxes(0) == [DOG, ("fox", 1, 1, 9, 9)]
    page.get_by_role("button", name="Keep both changes").click()
    expect(page.locator("#state")).to_have_text("Excluded")
    assert wait_for_saved_boxes(page, pets, 0) == make_approximate_boxes(DOG, ("fox", 1, 1, 9, 9), ("cat", *BIRD[1:]))
    page.problems.clear()  # Chromium logs the 409


def test_a_reload_keeps_the_position_in_the_queue(page, photos):
    first, second = photos.get("/next?count=2")["images"]
    assert second != first + 1
    open_editor(page, photos, first)
    photos.put(first, BIRD)
    page.reload()
    expect(page.locator("#state")).to_have_text("Labelled")
    page.keyboard.press("Enter")
    expect(page.locator("#file")).to_have_text(f"{second}.jpg")


def test_an_image_is_labelled_only_once_confirmed_and_that_can_be_undone(page, photos):
    first, second, third = photos.get("/next?count=3")["images"]
    photos.post("/classes", name="bird")
    open_editor(page, photos, first)
    drag_pointer(page, BIRD[1:3], BIRD[3:])
    assert wait_for_saved_boxes(page, photos, first) == make_approximate_boxes(BIRD)
    assert not photos.get_labels(first)["labelled"]

    for next_image in (second, third):
        page.keyboard.press("Enter")
        expect(page.locator("#file")).to_have_text(f"{next_image}.jpg")
    assert wait_for_saved_boxes(page, photos, second) == []
    assert [photos.get_labels(image)["labelled"] for image in (first, second)] == [True, True]

    page.keyboard.press("Control+z")
    expect(page.locator("#file")).to_have_text(f"{second}.jpg")
    page.keyboard.press("p")
    expect(page.locator("#file")).to_have_text(f"{first}.jpg")
    page.get_by_role("button", name="Mark unlabelled").click()
    assert wait_for_saved_boxes(page, photos, first) == make_approximate_boxes(BIRD)
    assert [photos.get_labels(image)["labelled"] for image in (first, second)] == [False, False]


def test_a_class_chosen_after_drawing_applies_to_the_next_box(page, pets):
    pets.put(0)
    open_editor(page, pets, 0)
    page.keyboard.press("1")
    drag_pointer(page, (10, 10), (30, 30))
    drag_pointer(page, (30, 30), (35, 35))
    page.keyboard.press("2")
    drag_pointer(page, (50, 10), (70, 30))
    assert wait_for_saved_boxes(page, pets, 0) == make_approximate_boxes(
        ("cat", 10, 10, 35, 35), ("dog", 50, 10, 70, 30)
    )
    click_point(page, (60, 20))
    page.keyboard.press("1")
    assert [label for label, *_ in wait_for_saved_boxes(page, pets, 0)] == ["cat", "cat"]


def test_enter_selects_a_matching_class_and_an_unused_class_can_be_deleted(page, pets):
    pets.post("/classes", name="white-queen")
    open_editor(page, pets, 0)
    current_class = page.locator("#classes [aria-pressed=true] .truncate")
    page.keyboard.type("/white-q\n")
    expect(current_class).to_have_text("white-queen")
    assert pets.get("/classes")["classes"] == ["cat", "dog", "white-queen"]

    page.keyboard.type("/white")
    page.keyboard.press("Shift+Enter")
    expect(current_class).to_have_text("white")
    page.keyboard.press("r")
    page.get_by_role("button", name="Delete class").click()
    expect(page.locator("#classes .truncate")).to_have_text(["cat", "dog", "white-queen"])
    assert pets.get("/classes")["classes"] == ["cat", "dog", "white-queen"]


def test_a_prefetched_image_shows_the_labels_and_classes_that_changed_meanwhile(page, pets):
    with page.expect_response("**/images/1/labels"):
        open_editor(page, pets, 0)
    pets.put(1, CAT, DOG, BIRD)
    pets.post("/classes/rename", name="cat", to="lynx")
    page.keyboard.press("n")
    expect(page.locator("box-viewer")).to_have_attribute("data-drawn", "3")
    expect(page.locator("#classes .truncate")).to_have_text(["lynx", "dog", "bird"])
    drag_pointer(page, (2, 72), (8, 78))
    assert wait_for_saved_boxes(page, pets, 1)[-1][0] == "lynx"


def test_failed_suggestions_are_retried_and_a_deleted_one_stays_deleted(page, photos):
    boxes = [{"label": label, "box": box, "score": 0.9} for label, *box in (CAT, BIRD)]
    page.route("**/suggestions?*", lambda route: route.fulfill(json={"boxes": boxes, "min_score": 0.5}))
    page.route("**/images/0/suggestions?*", lambda route: route.abort(), times=1)
    page.goto(f"/datasets/{photos.number}/label?image=0&model=builtin:voc")
    expect(page.locator("#done-text")).to_have_text("Accept 2 and go on")
    assert ["ERR_FAILED" in problem for problem in page.problems] == [True]
    page.problems.clear()

    click_point(page, (80, 10))
    page.keyboard.press("Delete")
    page.reload()
    expect(page.locator("#done-text")).to_have_text("Accept 1 and go on")
    page.keyboard.press("Enter")
    assert wait_for_saved_boxes(page, photos, 0) == [CAT]
