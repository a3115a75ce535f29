"""Measures the peers' milliseconds from a file to its boxes, for `detection`, `streams` and `tiles`."""

import json
import os
import statistics
import time
from functools import cache, partial
from pathlib import Path

# Disable these libraries' telemetry.
os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "NNCF_CI": "1", "CI": "true"}
job = json.loads(Path("job.json").read_text())
IMAGE_SIZE = job["size"]
CPU_COUNT = os.process_cpu_count()


def build_yolo26n():
    """Build a model for 20 classes. Random weights cost the same as trained ones, and give NMS no boxes."""
    import torch
    import ultralytics

    model = ultralytics.YOLO("yolo26n.yaml")
    network = ultralytics.nn.tasks.DetectionModel("yolo26n.yaml", nc=20)
    network.args = model.model.args
    network.task = model.task
    model.model = network
    # Calibrate batch normalisation. Otherwise activations become denormal, which is slow on some CPUs.
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1
    with torch.no_grad():
        network.train()(torch.rand(2, 3, 256, 256))
    network.eval()
    return model


def iter_yolo_exports():
    """Yield a name and a detection function for each export, bypassing Ultralytics' slower wrapper."""
    import cv2
    import nncf
    import onnxruntime
    import openvino

    def load_letterboxed(file, multiple):
        image = cv2.imread(file)
        factor = IMAGE_SIZE / max(image.shape[:2])
        image = cv2.resize(image, None, fx=factor, fy=factor)
        bottom, right = (-side % multiple for side in image.shape[:2])
        image = cv2.copyMakeBorder(image, 0, bottom, 0, right, cv2.BORDER_CONSTANT, value=(114, 114, 114))
        return cv2.dnn.blobFromImage(image, 1 / 255, swapRB=True), factor

    def detect(run, multiple, file):
        blob, factor = load_letterboxed(file, multiple)
        output = run(blob)[0][0]
        return output[:4, output[4:].max(0) > 0.25] / factor

    def create_onnxruntime_runner(file):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = CPU_COUNT
        session = onnxruntime.InferenceSession(file, options)
        return lambda blob: session.run(None, {"images": blob})

    def create_openvino_runner(graph, precision):
        @cache
        def compile_for_shape(shape):
            fixed = graph.clone()
            fixed.reshape(list(shape))
            return core.compile_model(fixed, "CPU", {"INFERENCE_PRECISION_HINT": precision})

        return lambda blob: compile_for_shape(blob.shape)(blob)

    core = openvino.Core()
    export = partial(build_yolo26n().export, format="onnx", imgsz=IMAGE_SIZE)
    yield "YOLO26n, ONNX Runtime, as exported", partial(detect, create_onnxruntime_runner(export()), IMAGE_SIZE)
    dynamic_path = export(dynamic=True)
    graph = core.read_model(dynamic_path)
    samples = nncf.Dataset([load_letterboxed(file, 32)[0] for file in job["files"][:8]])
    runners = {
        "ONNX Runtime, float32": create_onnxruntime_runner(dynamic_path),
        "OpenVINO, float32": create_openvino_runner(graph, "f32"),
    }
    if "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
        runners["OpenVINO, bfloat16"] = create_openvino_runner(graph, "bf16")
    quantised = nncf.quantize(graph.clone(), samples, preset=nncf.QuantizationPreset.MIXED, subset_size=8)
    runners["OpenVINO, int8"] = create_openvino_runner(quantised, "f32")
    for name, run in runners.items():
        yield f"YOLO26n, {name}, padded as immlab pads", partial(detect, run, 32)


def iter_thread_variants(name, detect):
    """Yield `detect` with Ultralytics' thread count, which leaves one core idle, and then with all cores."""
    import torch

    yield name, detect
    torch.set_num_threads(CPU_COUNT)
    yield f"{name}, on all cores", detect


def iter_predict_variants():
    stream = partial(build_yolo26n().predict, imgsz=IMAGE_SIZE, device="cpu", stream=True, verbose=False)
    return iter_thread_variants("YOLO26n, `predict`", lambda source: [len(result.boxes) for result in stream(source)])


def iter_sahi_variants():
    from sahi.models.ultralytics import UltralyticsDetectionModel
    from sahi.predict import get_sliced_prediction

    model = UltralyticsDetectionModel(
        model=build_yolo26n(), image_size=IMAGE_SIZE, confidence_threshold=0.25, device="cpu"
    )
    slices = {"slice_height": job["tile"], "slice_width": job["tile"], "verbose": 0}
    overlaps = {"overlap_height_ratio": job["overlap"], "overlap_width_ratio": job["overlap"]}
    detect = partial(get_sliced_prediction, detection_model=model, **slices, **overlaps)
    return iter_thread_variants("SAHI with YOLO26n", detect)


def iter_detr_variants():
    import transformers

    pipeline = transformers.pipeline("object-detection", "facebook/detr-resnet-50", device="cpu")
    for name, side in (("800 px as published", 800), (f"{IMAGE_SIZE} px", IMAGE_SIZE)):
        pipeline.image_processor.size = {"shortest_edge": side, "longest_edge": round(side * 1333 / 800)}
        yield f"DETR-R50, PyTorch, {name}", pipeline


def measure_ms_per_file(detect, files):
    start_time = time.perf_counter()
    list(map(detect, files))
    return 1000 * (time.perf_counter() - start_time) / len(files)


PEERS = {
    "yolo": iter_yolo_exports,
    "predict": iter_predict_variants,
    "sahi": iter_sahi_variants,
    "detr": iter_detr_variants,
}
milliseconds = {}
for name, detect in PEERS[job["peer"]]():
    # Warm up. The exports are compiled for each input shape, so they need every file.
    measure_ms_per_file(detect, job["files"] if job["peer"] == "yolo" else job["files"][:1])
    milliseconds[name] = statistics.median(measure_ms_per_file(detect, job["files"]) for _ in range(job["rounds"]))
Path("result.json").write_text(json.dumps(milliseconds))
