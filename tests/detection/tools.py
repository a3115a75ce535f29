import io
from contextlib import redirect_stderr, redirect_stdout
from fractions import Fraction
from subprocess import CompletedProcess
from unittest.mock import patch

import av
import numpy as np
import pytest
import safetensors.numpy

from detector.model_card import METADATA_KEY, read_card
from detector.run_directory import MODEL_FILE

LOW_SCORE = 0.01


def write_test_video(path, frames, times=None, codec="mpeg4", rotation=0, mirrored=False, pixel_shape=None, **options):
    """Encode RGB `frames` at 10 frames per second, or at `times` in milliseconds."""
    with av.open(str(path), "w", container_options=options) as container:
        stream = container.add_stream(codec, rate=10)
        stream.cctx.height, stream.cctx.width = frames[0].shape[:2]
        stream.cctx.bit_rate = 4_000_000
        stream.cctx.time_base = Fraction(1, 1000)
        if rotation or mirrored:
            stream.set_display_rotation(rotation, hflip=mirrored)
        if pixel_shape:
            stream.cctx.sample_aspect_ratio = pixel_shape
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame.pts = times[index] if times else 100 * index
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def copy_model(run_directory, path, **card_values):
    """Write the run's model to `path`, with these fields of its card replaced."""
    card = read_card(run_directory).model_copy(update=card_values)
    tensors = safetensors.numpy.load((run_directory / MODEL_FILE).read_bytes())
    path.write_bytes(safetensors.numpy.save(tensors, {METADATA_KEY: card.model_dump_json()}))
    return path


def run_cli(*arguments):
    """Run the `immlab` command in this process, and return its exit status and output as a subprocess would."""
    from webapp.cli import main

    stdout = io.StringIO()
    stderr = io.StringIO()
    argv = ["immlab", *map(str, arguments)]
    with (
        patch("sys.argv", argv),
        redirect_stdout(stdout),
        redirect_stderr(stderr),
        pytest.raises(SystemExit) as exit_info,
    ):
        main()
    status, message = (1, code) if isinstance(code := exit_info.value.code, str) else (code or 0, "")
    return CompletedProcess(argv, status, stdout.getvalue(), stderr.getvalue() + message)


def compute_match_fraction(expected, actual, max_shift, max_score_error):
    """Return the fraction of `expected` with a match of the same class in `actual`. `max_shift` is in pixels."""
    assert len(expected.scores) > 0
    is_close = np.abs(expected.boxes[:, None] - actual.boxes).max(2) <= max_shift
    is_close &= np.abs(expected.scores[:, None] - actual.scores) <= max_score_error
    return (is_close & (expected.labels[:, None] == actual.labels)).any(1).mean()
