"""The Use page: its programs, and the measurements of its exports."""

import ast
import io
import os
import shutil
import subprocess
import sys
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

from detector.evaluation.threshold import set_default_threshold
from detector.export.formats import ExportFormat
from tests.detection.test_device_exports import copy_square_model
from webapp.accounts.models import Token
from webapp.exports.models import ExportMeasurement
from webapp.runs.models import Run

FORMATS = ["safetensors", "onnx", "raw_onnx", "openvino"]


def list_imported_distributions(program):
    modules = {alias.name for node in ast.parse(program).body if isinstance(node, ast.Import) for alias in node.names}
    distributions = packages_distributions()
    return {distributions[module][0] for module in modules - sys.stdlib_module_names}


@pytest.mark.usefixtures("inline_rpc")
def test_each_snippet_runs_as_it_is_shown(site, client, owner, trained_run, synthetic_directory, tmp_path):
    trained_run.get_queryset().update(name='-my "best" $(model)')
    for download in ("model", "onnx", "onnx?raw=true"):
        response = client.get(f"/api/runs/{trained_run.pk}/{download}")
        (tmp_path / response["Content-Disposition"].split('"')[1]).write_bytes(response.getvalue())
    zipfile.ZipFile(io.BytesIO(client.get(f"/api/runs/{trained_run.pk}/openvino").content)).extractall(tmp_path)
    detect_url = f"/api/runs/{trained_run.pk}/detect"
    image_path, detections = next(
        (image_path, detections)
        for image_path in sorted(synthetic_directory.rglob("*.jpg"))
        if (detections := client.post(detect_url, {"image": image_path.open("rb")}).json()["detections"])
        and detections[0]["score"] > trained_run.summary["min_score"] + 0.03
    )
    shutil.copy(image_path, tmp_path / "photo.jpg")
    context = client.get(f"/runs/{trained_run.pk}/use", headers={"Host": site.removeprefix("http://")}).context
    search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": search_path, "IMMLAB_TOKEN": Token.issue(owner, "test", detect_only=True)}
    assert len(context["snippets"]) == 6
    for name, code in context["snippets"].items():
        interpreter = "sh" if name in ("command", "curl") else sys.executable
        process = subprocess.run(
            [interpreter, "-c", code], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert process.returncode == 0, process.stderr
        assert detections[0]["label"] in process.stdout, name
    for name in ExportFormat:
        packages = context["install_commands"][name].split()[2:]
        assert set(packages) == list_imported_distributions(context["snippets"][name])


def test_a_job_measures_each_exported_file(client, trained_run, run_jobs, inline_rpc):
    copy_square_model(trained_run.directory, trained_run.model_path)
    url = f"/api/runs/{trained_run.pk}"
    assert client.get(f"{url}/exports").status_code == 404
    for _ in range(2):
        client.post(f"{url}/exports", {}, content_type="application/json")
    evaluation = client.post(f"{url}/evaluations", {}, content_type="application/json").json()
    run_jobs()
    assert ExportMeasurement.objects.count() == 1
    measurement = client.get(f"{url}/exports").json()
    assert (measurement["status"], measurement["split"]) == ("finished", "val"), measurement["error"]
    results = measurement["results"]
    expected_ap = client.get(f"/api/evaluations/{evaluation['id']}").json()["ap"]
    assert expected_ap > 0.1
    assert {name: result["ap"] for name, result in results.items()} == dict.fromkeys(
        FORMATS, pytest.approx(expected_ap, abs=0.03)
    )
    assert results["raw_onnx"]["byte_count"] == len(client.get(f"{url}/onnx?raw=true").content)

    client.post("/api/releases", {"run": trained_run.pk, "name": "shapes"}, content_type="application/json")
    set_default_threshold(trained_run.directory, 0.9)
    assert client.get(f"{url}/exports").status_code == 404
    trained_run.delete()
    page = client.get("/releases/shapes:1").text
    assert f"{results['openvino']['milliseconds']:.1f} ms" in page
    assert "/api/releases/shapes:1/detect" in page
    assert len(client.get("/api/releases/shapes:1/onnx").content) == results["onnx"]["byte_count"]


def test_the_builtin_model_is_measured_without_a_dataset(client, builtin_model, run_jobs):
    assert "builtin-voc-raw.onnx" in client.get("/runs/builtin:voc/use").text
    assert "every 2s" in client.post("/runs/builtin:voc/exports", {"dataset": ""}).text
    run_jobs()
    results = client.get("/api/runs/builtin:voc/exports").json()["results"]
    assert {name: result["ap"] for name, result in results.items()} == dict.fromkeys(FORMATS)
    assert client.get("/runs/builtin:voc/exports").text.count(" ms<") == len(FORMATS)


def test_a_run_without_weights_cannot_be_exported(client):
    run = Run.objects.create(name="predictions", status="finished")
    for route in ("onnx", "onnx?raw=true", "openvino", "exports"):
        assert client.get(f"/api/runs/{run.pk}/{route}").status_code == 409
    assert "Publish a release" not in client.get(f"/runs/{run.pk}/use").text
