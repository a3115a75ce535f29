"""Generates a standalone Python program that runs a model's exported file. This module does not import ONNX."""

from detector.detections import CLASS_ALTERNATIVE_IOU
from detector.export.formats import ExportFormat
from detector.model_card import ModelCard

LOAD_ONNX = """\
import json, os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import cv2, onnxruntime

session = onnxruntime.InferenceSession("{stem}.onnx")
classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])

def detect(image):
    return session.run(None, {{"image": image}})[:3]

"""

LOAD_OPENVINO = """\
import json, sys

sys.modules["openvino.tools.ovc"] = None  # This converter sends a usage event when it is imported.
import cv2, openvino

core = openvino.Core()
model = core.read_model("{stem}.xml")
classes = json.loads(model.get_rt_info(["immlab", "classes"]).astype(str))
compiled = core.compile_model(model, "CPU", {{"INFERENCE_PRECISION_HINT": "f32"}})

def detect(image):
    return compiled(image).to_tuple()[:3]

"""

LOAD_RAW_ONNX = """\
import json, os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import cv2, numpy, onnxruntime

session = onnxruntime.InferenceSession("{stem}.onnx")
metadata = {{key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}}
classes, size = metadata["classes"], metadata["image_size"]

def detect(image):
    bounds = numpy.array(image.shape[1::-1])
    width, height = (bounds * size / {reference_side}).round().clip(1).astype(int)
    while image.shape[1] >= 2 * width and image.shape[0] >= 2 * height:  # Halving first avoids aliasing.
        image = cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    canvas = numpy.zeros((1, 3, size, size), "float32")
    canvas[0, :, :height, :width] = cv2.resize({pixels}, (width, height)).transpose(2, 0, 1)
    [boxes], [scores] = session.run(None, {{"image": canvas}})
    boxes = (boxes.reshape(-1, 2, 2) * bounds / (width, height)).clip(0, bounds).reshape(-1, 4)
    rows, labels = numpy.nonzero(scores >= metadata["min_score"])
    boxes, scores = boxes[rows], scores[rows, labels]
    rectangles = numpy.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
    # NMS within each class, then between classes, then each class's threshold.
    kept = list(cv2.dnn.NMSBoxesBatched(rectangles, scores, labels, 0, metadata["nms_iou"]))
    kept = [kept[index] for index in cv2.dnn.NMSBoxes(rectangles[kept], scores[kept], 0, {class_alternative_iou})]
    kept = [row for row in kept if scores[row] >= metadata["class_min_scores"][labels[row]]]
    return boxes[kept], scores[kept], labels[kept]

"""

LOAD_TEMPLATES = {
    ExportFormat.ONNX: LOAD_ONNX,
    ExportFormat.RAW_ONNX: LOAD_RAW_ONNX,
    ExportFormat.OPENVINO: LOAD_OPENVINO,
}

READ_8_BIT = """\
image = cv2.imread("photo.jpg", cv2.IMREAD_COLOR_RGB)
"""

READ_HIGH_BIT_DEPTH = """\
# The model takes the file's own values: {black_level:g} is black, {white_level:g} is white.
image = cv2.imread("photo.jpg", cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)[..., ::-1]
if image.dtype == "uint8":
    image = {black_level!r} + image * {step!r}
image = image.astype("float32")
"""

DETECT_FULL_IMAGE = """\
boxes, scores, labels = detect(image)
for label, score, box in zip(labels, scores, boxes):
    print(classes[label], score, box)"""

DETECT_TILES = """\
TILE = {tile}  # The model was trained on tiles of this size.

def list_starts(length):
    last = max(0, length - TILE)
    return [*range(0, last, TILE * 4 // 5), last]

# Search overlapping tiles, then smaller copies of the image for large objects.
candidates = []
scale = 1
while True:
    height, width = image.shape[:2]
    for y in list_starts(height):
        for x in list_starts(width):
            window = image[y : y + TILE, x : x + TILE].copy()
            boxes, scores, labels = detect(window)
            for (x1, y1, x2, y2), score, label in zip(boxes.tolist(), scores, labels):
                if scale > 1 and max(x2 - x1, y2 - y1) < TILE / 10:
                    continue
                is_cropped = (
                    (x > 0 and x1 < TILE * 0.025)
                    or (y > 0 and y1 < TILE * 0.025)
                    or (x + TILE < width and x2 > TILE * 0.975)
                    or (y + TILE < height and y2 > TILE * 0.975)
                )
                box = [scale * edge for edge in (x + x1, y + y1, x + x2, y + y2)]
                candidates.append((is_cropped, scale, -score, label, box))
    if max(width, height) <= TILE:
        break
    size = (max(1, width // 2), max(1, height // 2))
    image = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    scale *= 2

def compute_area(x1, y1, x2, y2):
    return max(0, x2 - x1) * max(0, y2 - y1)

def is_duplicate(box, is_cropped, other):
    shared = compute_area(*map(max, box[:2], other[:2]), *map(min, box[2:], other[2:]))
    union = compute_area(*box) + compute_area(*other) - shared
    return shared > (compute_area(*box) if is_cropped else union) / 2

# Keep one box for each object, preferring uncropped boxes from the finest scale.
kept = []
for is_cropped, _, negated_score, label, box in sorted(candidates):
    if not any(is_duplicate(box, is_cropped, other) for other in kept):
        kept.append(box)
        print(classes[label], -negated_score, box)"""


def build_example_program(card: ModelCard, stem: str, export_format: ExportFormat = ExportFormat.ONNX) -> str:
    """Return a program that detects in photo.jpg. `stem` is the exported file's, and must need no escaping."""
    read_image = READ_8_BIT
    pixels = "image"
    if card.white_level is not None:
        step = (card.white_level - card.black_level) / 255
        read_image = READ_HIGH_BIT_DEPTH.format(black_level=card.black_level, white_level=card.white_level, step=step)
        pixels = f"((image - {card.black_level!r}) / {step!r}).clip(0, 255).round()"
    load_model = LOAD_TEMPLATES[export_format].format(
        stem=stem,
        pixels=pixels,
        reference_side=card.tile or "bounds.max()",
        class_alternative_iou=max(CLASS_ALTERNATIVE_IOU, card.network.nms_iou),
    )
    return load_model + read_image + (DETECT_TILES.format(tile=card.tile) if card.tile else DETECT_FULL_IMAGE)
