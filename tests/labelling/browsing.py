"""Helpers that drive the editor with the mouse. Points are in image pixels."""

from playwright.sync_api import expect

TO_VIEWPORT_SCRIPT = """(viewer, [x, y]) => {
    const {left, top} = viewer.getBoundingClientRect();
    const {view} = viewer;
    return [left + view.x + x * view.scale, top + view.y + y * view.scale];
}"""


def open_editor(page, api, image_index):
    page.goto(f"/datasets/{api.number}/label?image={image_index}")
    expect(page.locator("#file")).to_have_text(api.get_labels(image_index)["image"])


def convert_to_viewport(page, point):
    return page.locator("box-viewer").evaluate(TO_VIEWPORT_SCRIPT, list(point))


def click_point(page, point):
    page.mouse.click(*convert_to_viewport(page, point))


def drag_pointer(page, start, end):
    page.mouse.move(*convert_to_viewport(page, start))
    page.mouse.down()
    page.mouse.move(*convert_to_viewport(page, end), steps=2)
    page.mouse.up()


def wait_for_saved_boxes(page, api, image_index):
    """Wait until the editor has saved all changes, and return the image's boxes on the server."""
    expect(page.locator("#saving")).to_have_text("Saved")
    return api.get_boxes(image_index)
