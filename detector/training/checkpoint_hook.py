"""The hook that writes the model file and the resume state."""

import os
import time
from typing import override

from detector.events import Activity
from detector.model.store import write_tensors
from detector.model_card import TRAIN_SIGNATURES_KEY
from detector.run_directory import MODEL_FILE
from detector.training.checkpoint import save_state
from detector.training.divergence import DivergenceDetector
from detector.training.hard_images import ImageLossTable
from detector.training.hooks import Hook, RunContext
from detector.training.optimizer import Optimizer
from detector.training.setup import Model

CHECKPOINT_SECONDS = float(os.environ.get("IMMLAB_CHECKPOINT_SECONDS") or 20)


class CheckpointHook(Hook):
    """Saves at the start, after each validation, every CHECKPOINT_SECONDS, on a stop and after the last step."""

    def __init__(
        self,
        context: RunContext,
        model: Model,
        optimizer: Optimizer,
        divergence: DivergenceDetector,
        image_losses: ImageLossTable,
    ) -> None:
        self._context = context
        self._model = model
        self._optimizer = optimizer
        self._divergence = divergence
        self._image_losses = image_losses
        self._last_save_time = time.monotonic()

    @override
    def before_train(self) -> None:
        if not self._context.state.seq:
            self.run()

    @override
    def is_due(self) -> bool:
        is_overdue = time.monotonic() - self._last_save_time > CHECKPOINT_SECONDS
        return is_overdue or self._context.schedule.is_validation_due()

    @override
    def run(self) -> None:
        context = self._context
        state = context.state
        self._last_save_time = time.monotonic()
        if not context.log:
            return
        with context.timer.measure(Activity.CHECKPOINT):
            self._divergence.check_weights(self._optimizer.has_finite_weights())
            with self._optimizer.with_weights(self._optimizer.ema_weights):
                self.save_model(step=state.step)
            state.seq = context.log.seq
            state.seconds = context.schedule.elapsed_seconds
            state.loss_scaler = self._optimizer.scaler.state_dict()
            save_state(context.output_directory, state, self._optimizer.get_state() | self._image_losses.get_state())

    @override
    def on_stop(self) -> None:
        self.run()

    @override
    def after_train(self) -> None:
        self.run()

    def save_model(self, **card_fields: float | str) -> None:
        """Write the network's current weights, with `card_fields` replaced in the model card."""
        card = self._model.card.model_copy(update=card_fields | {"dataset": self._context.state.dataset})
        tensors = self._model.network.state_dict() | {TRAIN_SIGNATURES_KEY: self._model.train_signatures}
        write_tensors(self._context.output_directory / MODEL_FILE, tensors, card.model_dump_json())
