import base64
import io
import json

import av
import numpy as np
import PIL.Image
import pytest
import safetensors.numpy
from django.conf import settings
from django.core.files.uploadedfile import SimpleUploadedFile

from detector import Detector
from detector.export.onnx_model import export_onnx
from detector.inspection.tile_inspector import TileInspector
from detector.model.store import read_tensors, write_tensors
from detector.model_card import METADATA_KEY, read_card
from detector.run_directory import READY_MODELS
from tests.detection.tools import write_test_video
from tests.fixtures.data import TINY
from tests.helpers import wait_until
from webapp.detection.digests import get_model_digest
from webapp.detection.models import Video
from webapp.runs.models import Run

pytestmark = pytest.mark.usefixtures("inline_rpc")


def upload(client, url, field, content, name):
    return client.post(url, {field: SimpleUploadedFile(name, content)})


def detect(client, run, content, name="photo.jpg", query="min_score=0.01", route="detect"):
    return upload(client, f"/api/runs/{run.pk}/{route}?{query}", "image", content, name)


def list_stored_files():
    return {
        file
        for file in settings.HOME.rglob("*")
        if file.is_file() and "cache" not in file.parts and ".sqlite" not in file.name
    }


def test_an_upload_gives_what_the_command_gives_and_is_not_stored(client, trained_run, detector, photos):
    before = list_stored_files()
    response = detect(client, trained_run, photos[0].read_bytes()).json()
    digest = get_model_digest(trained_run.model_path)
    assert response == detector.detect(photos[0], 0.01).as_dict() | {"image": "photo.jpg", "digest": digest}
    assert response["detections"]
    assert list_stored_files() == before


def test_a_format_that_browsers_lack_comes_back_with_a_preview(client, trained_run):
    PIL.Image.new("CMYK", (90, 40)).save(file := io.BytesIO(), "TIFF")
    preview = detect(client, trained_run, file.getvalue(), "scan.tif", "preview=true").json()["preview"]
    assert PIL.Image.open(io.BytesIO(base64.b64decode(preview.removeprefix("data:image/jpeg;base64,")))).size == (
        90,
        40,
    )


@pytest.mark.parametrize("route", ["detect", "layers"])
def test_a_bad_image_is_refused_by_name(client, trained_run, photos, route):
    for content, cause in [(b"text", "not a readable"), (photos[0].read_bytes()[:2000], "truncated"), (b"", "empty")]:
        rejected = detect(client, trained_run, content, "holiday.jpg", route=route)
        assert rejected.status_code == 422
        assert rejected.json()["detail"].startswith("holiday.jpg: ")
        assert cause in rejected.json()["detail"]
    assert detect(client, trained_run, b"", query="min_score=nan", route=route).status_code == 422


def test_a_run_without_a_checkpoint_says_so(client, owner, photos):
    run = Run.objects.create(name="new", owner=owner)
    for response in detect(client, run, photos[0].read_bytes()), client.get(f"/api/runs/{run.pk}/model"):
        assert (response.status_code, "no model yet" in response.json()["detail"]) == (409, True)
    for page in "detect", "inspect":
        assert "Waiting for the first checkpoint" in client.get(f"/runs/{run.pk}/{page}").text


def test_a_new_checkpoint_replaces_the_warm_model(client, trained_run, photos):
    trained_run.get_queryset().update(status="running")
    before = detect(client, trained_run, photos[0].read_bytes()).json()
    tensors = read_tensors(file := trained_run.directory / "model.safetensors")[0]
    tensors["head.score.0.bias"] += 1
    write_tensors(file, tensors, read_card(file).model_dump_json())
    assert detect(client, trained_run, photos[0].read_bytes()).json() != before


def test_detection_works_during_training_and_the_web_process_loads_no_model(stack, synthetic_directory, photos):
    run = stack.launch(stack.add_dataset(synthetic_directory), TINY | {"epochs": 10_000})
    try:
        wait_until(lambda: stack.api.get(f"{run}/model").is_success, what="the first checkpoint")
        response = stack.api.post(f"{run}/detect?min_score=0", files={"image": photos[0].read_bytes()})
        assert response.json()["detections"]
        assert stack.get(run)["status"] == "running"
    finally:
        stack.post(f"{run}/stop")
    [web] = stack.list_processes("serve")
    assert not [region for region in web.memory_maps() if "libtorch" in region.path or "openvino" in region.path]
    stack.wait(run, "stopped")


def test_the_inspector_matches_a_true_box_of_the_dataset(client, trained_run):
    dataset = trained_run.dataset.load()
    index = int(dataset.compute_box_images()[0])
    url = f"/api/runs/{trained_run.pk}/images/{index}"
    match = client.get(f"{url}/matching?box=0&candidates=center&inflation=0").json()
    x1, y1, x2, y2 = dataset.truth(index).boxes[0]
    assert all(c[0] <= (x1 + x2) / 2 <= c[2] and c[1] <= (y1 + y2) / 2 <= c[3] for c in match["cells"])
    total = sum(row["iou"] for row in match["predictors"])
    assert [row["share"] for row in match["predictors"]] == pytest.approx(
        [row["iou"] / total for row in match["predictors"]], abs=1e-5
    )
    assert client.get(f"{url}/layers").json()["image"] == dataset.files[index]
    statuses = [client.get(f"{url}/matching?{query}").status_code for query in ("box=999", "box=0&power=99", "box=-1")]
    assert statuses == [404, 422, 422]
    for image in ("99999", "-1", "x"):
        assert client.get(f"/runs/{trained_run.pk}/inspect?image={image}").status_code == 404


def test_a_model_trained_on_tiles_is_tiled_by_default_and_inspected_at_the_chosen_box(
    client, tiled_run, detector, photos, tmp_path
):
    content = photos[0].read_bytes()
    assert (
        detect(client, tiled_run, content).json()["detections"]
        == (detector.detect(content, 0.01, tile=64).as_dict()["detections"])
    )
    untiled = detect(client, tiled_run, content, query="tile=0").json()
    assert untiled["detections"] == detector.detect(content).as_dict()["detections"]
    assert "must be from 32" in detect(client, tiled_run, content, query="tile=5").json()["detail"]

    PIL.Image.open(photos[0]).resize((1200, 200)).save(tmp_path / "wide.png")
    torch_detector = Detector.load(tiled_run.directory, runtime="pytorch")
    inspector = TileInspector(torch_detector, torch_detector.preprocess(tmp_path / "wide.png"))
    box = [1100, 50, 1130, 90]
    [cell] = inspector.describe_matching(box, inflation=0, power=2, candidates="center")["cells"]
    assert cell[0] <= 1115 <= cell[2] < cell[0] + 17
    assert 600 < inspector.describe_layers(None, box)["layers"][0]["origin"][0] <= 1100


def test_the_builtin_model_supports_the_routes_of_a_run(client, builtin_model, detector, photos, clip, run_jobs):
    url = "/api/runs/builtin:voc"
    assert client.get(f"{url}/detector").json()["classes"] == detector.classes
    expected = detector.detect(photos[0]).as_dict() | {
        "image": "a.jpg",
        "digest": get_model_digest(READY_MODELS["builtin:voc"]),
    }
    assert upload(client, f"{url}/detect", "image", photos[0].read_bytes(), "a.jpg").json() == expected
    assert upload(client, f"{url}/layers", "image", photos[0].read_bytes(), "a.jpg").json()["layers"]
    assert client.get(f"{url}/onnx").content == export_onnx("builtin:voc")
    assert client.get("/api/runs/builtin:other/detector").status_code == 404

    hidden = expected["detections"][0]["label"]
    video = upload(client, f"{url}/videos?min_score=0.01&hide={hidden}", "video", clip.read_bytes(), "a.mp4").json()
    run_jobs()
    frames = json.loads(b"".join(client.get(f"/api/videos/{video['id']}/detections").streaming_content))
    assert {detection["label"] for frame in frames for detection in frame["detections"]} == set(detector.classes) - {
        hidden
    }
    assert "a.mp4" in client.get("/runs/builtin:voc/detect").text


def test_a_downloaded_model_imports_as_a_run_that_detects_the_same(client, member_client, trained_run, photos):
    trained_run.get_queryset().update(name='cats "&" dogs\\')
    download = client.get(f"/api/runs/{trained_run.pk}/model")
    assert download["Content-Disposition"] == 'attachment; filename="cats-dogs.safetensors"'
    expected = detect(client, trained_run, photos[0].read_bytes()).json()
    response = upload(member_client, "/api/models", "model", b"".join(download.streaming_content), "pets.safetensors")
    trained_run.delete()

    run = Run.objects.get(pk=response.json()["id"])
    assert (run.name, run.status, run.owner.username, run.dataset) == ("pets", "finished", "member", None)
    assert detect(client, run, photos[0].read_bytes()).json() == expected
    for page in ("", "/detect", "/inspect"):
        assert client.get(f"/runs/{run.pk}{page}").status_code == 200


def test_only_a_valid_immlab_model_is_imported(client, tiny_run_directory):
    full_content = (tiny_run_directory / "model.safetensors").read_bytes()
    tensors = safetensors.numpy.load(full_content)
    card = read_card(tiny_run_directory)

    def serialize_with_card(**changes):
        return safetensors.numpy.save(tensors, {METADATA_KEY: json.dumps(card.model_dump(mode="json") | changes)})

    before = list_stored_files()
    for content, cause in [
        (b"PK\x03\x04 as a pickled checkpoint starts", "not a whole safetensors file"),
        (full_content[:-10], "not a whole safetensors file"),
        (safetensors.numpy.save(tensors), "not an immlab model"),
        (serialize_with_card(version=99), "newer immlab"),
        (serialize_with_card(classes=["only one"]), "do not fit"),
        (serialize_with_card(network=card.network.model_dump() | {"backbone_name": "unheard_of"}), "no such model"),
    ]:
        rejected = upload(client, "/api/models", "model", content, "best.pt")
        assert rejected.status_code == 422
        assert rejected.json()["detail"].startswith("best.pt: ")
        assert cause in rejected.json()["detail"]
        assert str(settings.HOME) not in rejected.text
    assert (Run.objects.count(), list_stored_files()) == (0, before)


def test_the_onnx_download_is_the_export(client, trained_run):
    assert client.get(f"/api/runs/{trained_run.pk}/onnx?min_score=0.1").content == export_onnx(
        trained_run.directory, 0.1
    )


@pytest.fixture
def video(client, trained_run, clip):
    response = upload(client, f"/api/runs/{trained_run.pk}/videos?min_score=0.01", "video", clip.read_bytes(), "é.mp4")
    return Video.objects.get(pk=response.json()["id"])


def test_a_video_is_annotated_and_served_in_ranges(client, video, run_jobs):
    url = f"/api/videos/{video.pk}"
    assert client.get(f"{url}/annotated").status_code == 409
    run_jobs()
    state = client.get(url).json()
    frames = json.loads(b"".join(client.get(f"{url}/detections").streaming_content))
    assert (state["status"], state["frames"], frames[7]["frame"], frames[7]["image"]) == ("finished", 8, 7, "é.mp4")
    assert state["detections"] == sum(len(frame["detections"]) for frame in frames) > 0
    assert state["damaged_at"] is None
    part = client.get(f"{url}/annotated", headers={"Range": "bytes=4-7"})
    assert (part.status_code, b"".join(part.streaming_content)) == (206, b"ftyp")


def test_a_bad_video_fails_with_its_name(client, trained_run, run_jobs):
    response = upload(client, f"/api/runs/{trained_run.pk}/videos", "video", b"text", "film.mp4").json()
    run_jobs()
    state = client.get(f"/api/videos/{response['id']}").json()
    assert (state["status"], state["error"].startswith("film.mp4: not a whole")) == ("failed", True)


def test_a_damaged_video_finishes_and_reports_the_time_of_the_damage(client, trained_run, run_jobs, tmp_path):
    noise = np.random.default_rng(0).integers(0, 255, (40, 64, 96, 3), np.uint8)
    clip = write_test_video(tmp_path / "in.ts", noise, codec="h264")
    transport_packet_bytes = 188
    with av.open(clip) as container:
        offset = [packet.pos for packet in container.demux()][20] + 2 * transport_packet_bytes
    content = clip.read_bytes()
    content = content[:offset] + content[offset + 3 * transport_packet_bytes :]
    video_id = upload(client, f"/api/runs/{trained_run.pk}/videos", "video", content, "in.ts").json()["id"]
    run_jobs()
    state = client.get(f"/api/videos/{video_id}").json()
    assert (state["status"], state["damaged_at"]) == ("finished", pytest.approx(2, abs=0.4))
    assert f"damaged near {state['damaged_at']:.1f} s" in client.get(f"/detect/videos/{video_id}").text


def test_a_video_is_hidden_from_other_members(member_client, video):
    url = f"/api/videos/{video.pk}"
    responses = [member_client.get(url + tail) for tail in ("", "/annotated", "/detections")] + [
        member_client.delete(url)
    ]
    assert {response.status_code for response in responses} == {404}
    assert video.name not in member_client.get(f"/runs/{video.run_id}/detect").text
    assert member_client.delete(f"/detect/videos/{video.pk}").text == ""
    assert video.get_queryset().exists()


@pytest.mark.parametrize("what", ["video", "run"])
def test_deleting_a_video_or_its_run_frees_its_files(client, video, django_capture_on_commit_callbacks, what):
    assert video.upload_path.exists()
    with django_capture_on_commit_callbacks(execute=True):
        assert (
            client.delete(f"/api/videos/{video.pk}" if what == "video" else f"/api/runs/{video.run_id}").status_code
            == 204
        )
    assert not video.directory.exists()
