"""Faster R-CNN's second stage, on torchvision's RoI heads. The predictor head serves as its region proposal network."""

import torch
from torch import Tensor, nn
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.roi_heads import RoIHeads, fastrcnn_loss
from torchvision.ops import nms, roi_align

from detector.boxes import compute_centers, compute_sizes, decode

POOL_SIZE = 5
HIDDEN_WIDTH = 256
PRE_NMS_COUNT = 600
REGION_COUNT = 150
REGION_NMS_IOU = 0.7
SAMPLED_REGION_COUNT = 48
OFFSET_WEIGHTS = (10.0, 10.0, 5.0, 5.0)


class SecondStage(nn.Module):
    offset_weights: Tensor

    def __init__(self, width: int, stride: int, class_count: int) -> None:
        super().__init__()
        self.stride = stride
        self.heads = RoIHeads(
            box_roi_pool=None,
            box_head=TwoMLPHead(width * POOL_SIZE**2, HIDDEN_WIDTH),
            box_predictor=FastRCNNPredictor(HIDDEN_WIDTH, class_count + 1),
            fg_iou_thresh=0.5,
            bg_iou_thresh=0.5,
            batch_size_per_image=SAMPLED_REGION_COUNT,
            positive_fraction=0.25,
            bbox_reg_weights=OFFSET_WEIGHTS,
            score_thresh=0,
            nms_thresh=1,
            detections_per_img=REGION_COUNT,
        )
        self.register_buffer("offset_weights", torch.tensor(OFFSET_WEIGHTS), persistent=False)

    def select_regions(self, proposals: Tensor, objectness: Tensor) -> Tensor:
        """Return (B, REGION_COUNT) indices into `proposals` (B, N, 4), padded with the best, which NMS removes."""
        selected = []
        for image in range(proposals.shape[0]):
            order = objectness[image].argsort(descending=True)[:PRE_NMS_COUNT]
            kept = order[nms(proposals[image][order], objectness[image][order], REGION_NMS_IOU)]
            selected.append(torch.cat([kept, order[:1].repeat(REGION_COUNT)])[:REGION_COUNT])
        return torch.stack(selected)

    def _classify_regions(self, features: Tensor, regions: list[Tensor]) -> tuple[Tensor, Tensor]:
        indexed_regions = [
            torch.cat([torch.full_like(boxes[:, :1], image), boxes], 1) for image, boxes in enumerate(regions)
        ]
        pooled = roi_align(features.float(), torch.cat(indexed_regions), POOL_SIZE, 1 / self.stride, 1, aligned=True)
        logits, offsets = self.heads.box_predictor(self.heads.box_head(pooled))
        return logits.float(), offsets.float()

    def forward(self, features: Tensor, regions: Tensor) -> tuple[Tensor, Tensor]:
        """Return `regions` (B, R, 4) refined for their most likely class, and (B, R, C) class scores."""
        logits, offsets = self._classify_regions(features, [regions[image] for image in range(regions.shape[0])])
        scores = logits.softmax(1)[:, 1:]
        column = 4 * (scores.argmax(1, keepdim=True) + 1) + torch.arange(4, device=logits.device)
        best = (offsets.gather(1, column) / self.offset_weights).view_as(regions)
        boxes = decode(best, torch.cat([compute_centers(regions), compute_sizes(regions)], -1))
        return boxes, scores.reshape(-1, REGION_COUNT, scores.shape[1])

    def compute_losses(
        self, features: Tensor, regions: Tensor, boxes: list[Tensor], labels: list[Tensor]
    ) -> tuple[dict[str, Tensor], Tensor]:
        """Return the loss terms, and each image's (B, 2) detached share of the class loss on objects and background."""
        targets = [{"boxes": box, "labels": label + 1} for box, label in zip(boxes, labels, strict=True)]
        sampled, _, classes, offsets = self.heads.select_training_samples(list(regions), targets)
        logits, predicted_offsets = self._classify_regions(features, sampled)
        class_loss, box_loss = fastrcnn_loss(logits, predicted_offsets, classes, offsets)
        region_classes = torch.cat(classes)
        values = nn.functional.cross_entropy(logits.detach(), region_classes, reduction="none") / len(logits)
        region_shares = values[:, None] * torch.stack([region_classes > 0, region_classes == 0], 1)
        image_shares = torch.stack([shares.sum(0) for shares in region_shares.split(list(map(len, classes)))])
        return {"region_class": class_loss, "region_box": box_loss}, image_shares
