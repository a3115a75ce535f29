import math

import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torchvision import ops

from detector.boxes import compute_iou, decode, encode
from detector.data.preprocess import resize_and_pad
from detector.inference.postprocess import compute_detection_limit, suppress_candidates
from detector.tiling.windows import Window

seeded = settings(derandomize=True, max_examples=40, deadline=None)
seeds = st.integers(0, 2**31)


def generate_random_boxes(seed, count=12):
    generator = torch.Generator().manual_seed(seed)
    corners = 200 * torch.rand(count, 2, generator=generator)
    return torch.cat([corners, corners + 2 + 150 * torch.rand(count, 2, generator=generator)], 1)


@seeded
@given(seeds)
def test_iou_agrees_with_torchvision(seed):
    a, b = generate_random_boxes(seed), generate_random_boxes(seed + 1)
    torch.testing.assert_close(compute_iou(a[:, None], b), ops.box_iou(a, b))


@seeded
@given(seeds)
def test_decoding_undoes_encoding(seed):
    boxes, references = generate_random_boxes(seed), generate_random_boxes(seed + 1)
    torch.testing.assert_close(decode(encode(boxes, references), references), boxes, atol=1e-3, rtol=1e-4)


def test_a_cell_as_reference_gives_equation_4_4():
    offsets = encode(torch.tensor([24.0, 8, 88, 24]), torch.tensor([48.0, 16, 32, 32]))
    torch.testing.assert_close(offsets, torch.tensor([0.25, 0, math.log(2), math.log(0.5)]))


@seeded
@given(st.integers(1, 900), st.integers(1, 900))
def test_fitting_keeps_the_shape_and_pads_to_whole_cells(width, height):
    canvas, (fx, fy) = resize_and_pad(np.full((height, width, 3), 200, np.uint8), 128)
    assert max(canvas.shape[:2]) == 128
    assert canvas.shape[0] % 32 == canvas.shape[1] % 32 == 0
    assert (canvas[..., 0] == 200).sum() == round(width * fx) * round(height * fy)


@seeded
@given(seeds)
def test_suppression_agrees_with_torchvision(seed):
    boxes = generate_random_boxes(seed, 60)
    scores = torch.rand(60, 3, generator=torch.Generator().manual_seed(seed))
    detections = suppress_candidates(
        (boxes.numpy(), scores.numpy(), np.arange(60)), Window((1000, 1000), (0.5, 0.5), (0, 0, 1000, 1000)), 0.2, 0.55
    )
    rows, labels = (scores >= 0.2).nonzero(as_tuple=True)
    kept = ops.batched_nms(boxes[rows], scores[rows, labels], labels, 0.55)
    assert detections.predictors.tolist() == rows[kept].tolist()
    assert detections.labels.tolist() == labels[kept].tolist()
    np.testing.assert_allclose(detections.boxes, 2 * boxes[rows[kept]], rtol=1e-5)


@settings(seeded, max_examples=6)
@given(seeds, st.sampled_from([0.1, 0.55]))
def test_suppression_of_thousands_agrees_with_torchvision(seed, overlap):
    boxes = generate_random_boxes(seed, 3000)
    scores = (1 + torch.randperm(9000, generator=torch.Generator().manual_seed(seed))).view(3000, 3) / 9000
    detections = suppress_candidates(
        (boxes.numpy(), scores.numpy(), np.arange(3000)), Window((1000, 1000), (1, 1), (0, 0, 1000, 1000)), 0, overlap
    )
    rows, labels = (scores > 0).nonzero(as_tuple=True)
    kept = ops.batched_nms(boxes[rows], scores.flatten(), labels, overlap)
    kept = kept[: compute_detection_limit(scores.flatten()[kept].numpy())]
    assert (detections.predictors.tolist(), detections.labels.tolist()) == (rows[kept].tolist(), labels[kept].tolist())


def test_the_duplicates_of_one_object_do_not_crowd_out_another():
    boxes = np.float32([[0, 0, 50, 50]] * 20_000 + [[60, 60, 70, 70]])
    scores = np.float32([[0.9]] * 20_000 + [[0.6]])
    detections = suppress_candidates(
        (boxes, scores, np.arange(len(boxes))), Window((100, 100), (1, 1), (0, 0, 100, 100)), 0.5, 0.55
    )
    assert detections.boxes.tolist() == [[0, 0, 50, 50], [60, 60, 70, 70]]


def test_boxes_are_cut_to_the_image_and_those_in_the_padding_dropped():
    boxes = np.array([[-5, 10, 40, 70], [10, 60, 30, 64]], np.float32)
    detections = suppress_candidates(
        (boxes, np.ones((2, 1), np.float32), np.arange(2)), Window((50, 64), (1, 1), (0, 0, 64, 50)), 0.5, 0.55
    )
    assert detections.boxes.tolist() == [[0, 10, 40, 50]]
