import io
import json
import re
import shutil
from pathlib import Path

import numpy as np
import onnx
import PIL.Image
import pytest
from playwright.sync_api import expect

from detector.inference.drawing import get_class_color
from tests.pages.test_every_page import AXE_SCRIPT
from webapp.detection.digests import get_model_digest
from webapp.detection.models import Video

pytestmark = pytest.mark.usefixtures("inline_rpc")


@pytest.fixture
def detect_page(page, trained_run):
    page.goto(f"/runs/{trained_run.pk}/detect?score=0.01")
    expect(page.locator("#model-state")).to_contain_text("128 px")
    return page


def download_file(page, button):
    with page.expect_download() as download:
        page.click(button)
    return Path(download.value.path()).read_bytes()


def test_boxes_follow_the_slider_and_the_filter_into_the_downloads(detect_page, detector, photos):
    page = detect_page
    viewer = page.locator("#viewer")
    expected = detector.detect(photos[0], 0.01).as_dict()
    page.set_input_files("#files", photos[:3])
    expect(viewer).to_have_attribute("data-drawn", str(len(expected["detections"])))

    score = int(100 * expected["detections"][len(expected["detections"]) // 3]["score"]) / 100
    page.locator("#controls").get_by_label("Minimum confidence").fill(str(score))
    hidden = expected["detections"][0]["label"]
    page.get_by_role("group", name="Classes").get_by_role("button", name=hidden).click()
    visible_detections = [item for item in expected["detections"] if item["score"] >= score and item["label"] != hidden]
    expect(viewer).to_have_attribute("data-drawn", str(len(visible_detections)))
    page.wait_for_url(f"**hide={hidden}**")
    assert json.loads(download_file(page, "#save-json"))["detections"] == visible_detections
    # The image is smaller than the viewer, so it is saved at its displayed size, where the same captions fit.
    displayed_size = pytest.approx(viewer.evaluate("viewer => viewer.view.size"), abs=0.5)
    assert PIL.Image.open(io.BytesIO(download_file(page, "#save-image"))).size == displayed_size

    for name in detector.card.classes:
        page.locator("#controls").get_by_label("Show only one class").select_option(name)
        class_detections = [item for item in expected["detections"] if item["score"] >= score and item["label"] == name]
        expect(viewer).to_have_attribute("data-drawn", str(len(class_detections)))
    page.locator("#controls").get_by_label("Minimum confidence").fill("1")
    expect(page.locator("#controls .viewer-classes [aria-pressed]:visible")).to_have_count(len(detector.card.classes))

    expect(page.locator("#filmstrip box-viewer")).to_have_count(3)
    assert [result["image"] for result in json.loads(download_file(page, "#save-all"))] == [
        file.name for file in photos[:3]
    ]
    page.click("#remove")
    expect(page.locator("#result-name")).to_have_text(photos[1].name)
    page.click("#clear")
    expect(page.locator("#results")).to_be_hidden()


def test_tiling_one_image_leaves_the_others_untiled(page, builtin_model, detector, photos, tmp_path):
    mosaic = tmp_path / "mosaic.png"
    PIL.Image.fromarray(np.tile(np.asarray(PIL.Image.open(photos[0]))[:128, :128], (3, 12, 1))).save(mosaic)
    other_image = shutil.copy(mosaic, tmp_path / "other.png")
    training_size = max(detector.card.median_image_size, detector.card.image_size)
    untiled = detector.detect(mosaic, 0.1).as_dict()["detections"]
    tiled = detector.detect(mosaic, 0.1, tile=training_size).as_dict()["detections"]
    assert len(tiled) != len(untiled)

    page.goto("/detect?score=0.1")
    page.set_input_files("#files", [mosaic, other_image])
    expect(page.locator("#filmstrip box-viewer")).to_have_count(2)
    page.get_by_role("button", name="Tile this image").click()
    expect(page.locator("#tile-override")).to_contain_text(f"tiles of {training_size} px")
    expect(page.locator("#viewer")).to_have_attribute("data-drawn", str(len(tiled)))
    expect(page.locator("#advice")).to_be_hidden()
    assert [result["detections"] for result in json.loads(download_file(page, "#save-all"))] == [tiled, untiled]
    assert page.locator("#tile").input_value() == ""
    assert "tile=" not in page.url

    page.evaluate("viewer.zoomBy(8)")
    expect(page.locator("#viewer img")).to_have_js_property("naturalWidth", 12 * 128)
    page.get_by_role("button", name="Undo").click()
    expect(page.locator("#advice")).to_be_visible()
    assert json.loads(download_file(page, "#save-json"))["detections"] == untiled

    page.get_by_label("Tiling for all images").select_option("416")
    page.wait_for_url("**tile=416**")
    expected_count = len(detector.detect(mosaic, 0.1, tile=416))
    page.get_by_role("button", name="other.png").click()
    expect(page.locator("#result-facts")).to_contain_text("1536 × 384 px")  # noqa: RUF001
    expect(page.locator("#viewer")).to_have_attribute("data-drawn", str(expected_count))


def test_saved_json_reports_the_limit_only_at_a_threshold_that_reaches_it(
    detect_page, detector, photos, monkeypatch, tiny_run_directory
):
    # The toy model produces too few boxes to reach the real limit.
    monkeypatch.setattr("detector.inference.postprocess.MAX_DETECTIONS", 20)
    page = detect_page
    page.set_input_files("#files", photos[0])
    limit_flags = []
    for min_score in (0.01, 0.5):
        expected = detector.detect(photos[0], min_score).as_dict() | {"image": photos[0].name}
        expected["digest"] = get_model_digest(tiny_run_directory / "model.safetensors")
        page.locator("#controls").get_by_label("Minimum confidence").fill(str(min_score))
        assert json.loads(download_file(page, "#save-json")) == expected
        assert page.locator("#limit").is_visible() == ("limit_reached" in expected)
        limit_flags.append("limit_reached" in expected)
    assert limit_flags == [True, False]


def test_a_video_without_a_suffix_is_recognized_by_its_error_code(detect_page, clip):
    page = detect_page
    page.set_input_files("#files", {"name": "recording", "mimeType": "text/plain", "buffer": clip.read_bytes()})
    expect(page.locator("#videos .badge")).to_have_text("Queued")
    expect(page.locator("#results")).to_be_hidden()
    assert ["422" in problem for problem in page.problems] == [True]
    page.problems.clear()


def test_the_viewer_shows_five_thousand_boxes_and_zooms_to_one(detect_page):
    measurements = detect_page.evaluate("""() => {
      const viewer = document.body.appendChild(document.createElement("box-viewer"));
      const getCorner = (index) => [index % 100 * 400, Math.floor(index / 100) * 400];
      const boxes = Array.from({ length: 5000 }, (_, index) => {
        const [x, y] = getCorner(index);
        return { box: [x, y, x + 200, y + 200], label: `c${index % 7}`, score: 0.5 };
      });
      viewer.showScene({ width: 40000, height: 20000, boxes });
      viewer.draw();
      viewer.zoomTo(boxes[2345].box);
      const centerIndex = boxes.indexOf(viewer.findBoxAt([viewer.clientWidth / 2, viewer.clientHeight / 2]));
      return [viewer.dataset.drawn, centerIndex, viewer.view.scale > 1];
    }""")
    assert measurements == ["5000", 2345, True]

    views = detect_page.evaluate("""() => {
      const viewers = ["pair", "pair", "other"].map((group) => {
        const viewer = document.body.appendChild(document.createElement("box-viewer"));
        viewer.setAttribute("zoom-group", group);
        viewer.showScene({ width: 800, height: 600 });
        return viewer;
      });
      viewers[0].zoomTo([100, 100, 140, 130]);
      viewers[1].panBy(20, 10);
      return viewers.map((viewer) => viewer.view);
    }""")
    assert views[0] == views[1] != views[2]


def test_images_wait_for_the_model_and_can_be_retried(page, builtin_model, photos):
    held_routes = []
    page.route("**/detector", lambda route: held_routes.append(route), times=1)
    page.route("**/api/**/detect?*", lambda route: route.abort(), times=1)
    page.goto("/detect")
    page.set_input_files("#files", photos[0])
    expect(page.locator("#result-waiting")).to_have_text("Waiting for the model to load")
    expect(page.locator("#model-state")).to_contain_text(re.compile(r"\d s$"))
    assert not page.problems
    held_routes[0].continue_()
    page.get_by_role("button", name="Retry the failed images").click()
    expect(page.locator("#viewer")).to_be_visible()
    assert ["ERR_FAILED" in problem for problem in page.problems] == [True]
    page.problems.clear()


def test_results_have_no_serious_axe_finding_in_either_theme(detect_page, photos, axe_source):
    page = detect_page
    page.get_by_label("Drop, paste or choose").set_input_files(photos[:2])
    expect(page.locator("#filmstrip box-viewer")).to_have_count(2)
    # Fewer rows keep axe quick.
    best_score = float(page.locator("#found td.num").first.inner_text())
    page.locator("#controls").get_by_label("Minimum confidence").fill(f"{round(best_score - 0.01, 2):g}")
    page.evaluate(axe_source)
    for theme in ("light", "dark"):
        page.evaluate("theme => document.documentElement.dataset.theme = theme", theme)
        assert page.evaluate(AXE_SCRIPT) == []


def test_a_dropped_image_is_detected(detect_page, detector, photos):
    create_transfer = """bytes => {
      const transfer = new DataTransfer();
      transfer.items.add(new File([new Uint8Array(bytes)], "a.jpg"));
      return transfer;
    }"""
    transfer = {"dataTransfer": detect_page.evaluate_handle(create_transfer, list(photos[0].read_bytes()))}
    detect_page.dispatch_event("#drop", "drop", transfer)
    expect(detect_page.locator("#viewer")).to_have_attribute("data-drawn", str(len(detector.detect(photos[0], 0.01))))


def test_a_pasted_tiff_shows_with_its_layers_and_a_bad_file_does_not_affect_it(detect_page, photos):
    page = detect_page
    PIL.Image.open(photos[0]).resize((64, 48)).save(file := io.BytesIO(), "TIFF")
    page.evaluate(
        """bytes => {
          const clipboardData = new DataTransfer();
          clipboardData.items.add(new File(["text"], "<b>bad.jpg"));
          clipboardData.items.add(new File([new Uint8Array(bytes)], "scan.tif"));
          document.dispatchEvent(new ClipboardEvent("paste", { clipboardData }));
        }""",
        list(file.getvalue()),
    )
    expect(page.locator("#result-error")).to_contain_text("<b>bad.jpg: not a readable")
    assert ["422" in problem for problem in page.problems] == [True]
    page.problems.clear()

    expect(page.locator("#filmstrip box-viewer")).to_have_count(1)
    assert [list(result)[1] for result in json.loads(download_file(page, "#save-all"))] == ["error", "width"]
    page.keyboard.press("ArrowRight")
    expect(page.locator("#viewer img")).to_have_js_property("naturalWidth", 64)
    page.locator("#controls").get_by_label("Minimum confidence").fill("1")
    expect(page.locator("#viewer")).to_have_attribute("data-drawn", "0")
    saved_images = {download_file(page, "#save-image")}
    for layer in ("Activation", "px grid", "Before NMS"):
        page.get_by_role("button", name=layer).first.click()
        expect(page.locator("#viewer")).to_have_attribute("aria-busy", "false")
        saved_images.add(download_file(page, "#save-image"))
    assert len(saved_images) == 4


def test_the_viewer_keeps_boxes_on_their_pixels_through_zoom_and_pan(detect_page):
    page = detect_page
    page.evaluate("""() => {
      const viewer = Object.assign(document.createElement("box-viewer"), { id: "probe" });
      viewer.style.cssText = "position: fixed; left: 0; top: 100px; width: 400px; height: 300px; z-index: 99";
      document.body.append(viewer);
      const boxes = [{ box: [0, 0, 800, 600], label: "all" }, { box: [190, 190, 210, 210], label: "small" }];
      viewer.showScene({ width: 800, height: 600, boxes });
    }""")

    def click_and_get_label(x, y):
        page.mouse.click(x, 100 + y)
        return page.evaluate("probe.selected.label")

    assert (click_and_get_label(100, 100), click_and_get_label(112, 100)) == ("small", "all")
    page.mouse.dblclick(100, 200)
    assert (page.evaluate("probe.zoom"), click_and_get_label(112, 100)) == (3, "small")
    page.mouse.move(200, 250)
    page.mouse.down()
    page.mouse.move(260, 250)
    page.mouse.up()
    assert (click_and_get_label(172, 100), click_and_get_label(112, 100)) == ("small", "all")
    page.keyboard.press("0")
    page.keyboard.press("]")
    assert page.evaluate("[probe.zoom, probe.selected.label]") == [1, "small"]

    hex_colors = page.evaluate(
        "names => import('/static/js/common/palette.js').then((m) => names.map((n) => m.getClassColor(n, names)))",
        [str(label) for label in range(40)],
    )
    page_colors = np.array([list(bytes.fromhex(hex_color[1:])) for hex_color in hex_colors])
    assert np.abs(page_colors - [get_class_color(label) for label in range(40)]).max() <= 1


def test_the_camera_is_detected_frame_after_frame_past_a_failure_until_it_is_stopped(detect_page):
    page = detect_page
    page.route("**/detect?*", lambda route: route.abort(), times=1)
    page.click("#camera")
    for _ in range(3):
        page.wait_for_event("response", lambda response: "/detect?" in response.url and response.ok)
    expect(page.locator("#viewer video")).to_be_visible()
    stream = page.evaluate_handle("document.querySelector('#viewer video').srcObject")
    page.get_by_role("button", name="Stop the camera").click()
    expect(page.locator("#results")).to_be_hidden()
    assert ["ERR_FAILED" in problem for problem in page.problems] == [True]
    page.problems.clear()
    assert not stream.evaluate("stream => stream.active")


def test_a_video_plays_once_it_is_annotated_and_can_be_deleted(detect_page, clip, run_jobs):
    page = detect_page
    page.locator("#presets").get_by_label("Minimum confidence").fill("0.2")
    page.locator("#presets").get_by_role("button", name="rectangle").click()
    page.set_input_files("#files", clip)
    expect(page.locator("#videos .badge")).to_have_text("Queued")
    run_jobs()
    play_script = "video => video.play().then(() => new Promise(end => video.onended = () => end(video.currentTime)))"
    assert page.locator("#videos video").evaluate(play_script) == pytest.approx(0.8, abs=0.11)
    assert (Video.objects.get().min_score, Video.objects.get().hidden) == (0.2, ["rectangle"])
    video_directory = Video.objects.get().directory
    page.on("dialog", lambda dialog: dialog.accept())
    page.locator("#videos").get_by_role("button", name="Delete").click()
    expect(page.locator("#videos article")).to_have_count(0)
    assert not video_directory.exists()


def test_the_inspector_follows_a_click_and_the_inflation_slider(page, client, trained_run):
    dataset = trained_run.dataset.load()
    index = int(np.diff(dataset.offsets).argmax())
    boxes = dataset.truth(index).boxes
    smallest = int((boxes[:, 2:] - boxes[:, :2]).prod(1).argmin())
    page.goto(f"/runs/{trained_run.pk}/inspect?image={index}&box={int(not smallest)}")
    expect(page.locator("#candidates-table .chip").first).to_be_visible()
    page.get_by_role("button", name="Fit the image").click()
    expect(page.locator("#viewer")).not_to_contain_class("viewer-zoomed")
    page.locator("#viewer").evaluate("viewer => viewer.scrollIntoView({ block: 'center', behavior: 'instant' })")
    image_rect = page.locator("#viewer img").bounding_box()
    x, y = (boxes[smallest, :2] + boxes[smallest, 2:]) / 2 * image_rect["width"] / dataset.sizes[index, 0]
    page.mouse.click(image_rect["x"] + float(x), image_rect["y"] + float(y))
    expect(page.get_by_label("Ground truth")).to_have_value(str(smallest))
    expect(page.locator("#viewer")).to_contain_class("viewer-zoomed")

    for inflation in (0, 5):
        page.locator("#inflation").fill(str(inflation))
        match = client.get(f"/api/runs/{trained_run.pk}/images/{index}/matching?box={smallest}&inflation={inflation}")
        shares = [f"{100 * row['share']:.1f}%" for row in match.json()["predictors"]]
        expect(page.locator("#candidates-table td:last-child")).to_have_text(shares)
    page.locator("#inflation-chart").scroll_into_view_if_needed()
    expect(page.locator("#inflation-chart")).to_contain_text("I = 5")
    page.get_by_role("link", name="Next").click()
    expect(page.locator("#image-name")).not_to_have_text(dataset.files[index])
    expect(page.locator("#inflation")).to_have_value("5")


def test_a_model_is_imported_from_the_form_and_exported_as_onnx(page, tiny_run_directory, builtin_model):
    page.goto("/detect")
    for file in ("recipe.json", "model.safetensors"):
        page.set_input_files("#model", tiny_run_directory / file)
        page.get_by_role("button", name="Import").click()
        if file == "recipe.json":
            expect(page.locator("#model-error")).to_contain_text("recipe.json: not a whole safetensors file")
    expect(page.locator("#model-state")).to_contain_text("128 px")
    page.locator("#presets").get_by_label("Minimum confidence").fill("0.37")
    metadata = onnx.load_from_string(download_file(page, "#onnx")).metadata_props
    assert {entry.key: entry.value for entry in metadata}["min_score"] == "0.37"
