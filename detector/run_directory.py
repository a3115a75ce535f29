"""Names the files of a run directory, and locates a run's model file. Does not import torch."""

from pathlib import Path

from detector.errors import InputError

RECIPE_FILE = "recipe.json"
RESOLVED_RECIPE_FILE = "resolved_recipe.json"
EVENTS_FILE = "events.jsonl"
SUMMARY_FILE = "summary.json"
MODEL_FILE = "model.safetensors"
STATE_FILE = "resume.safetensors"
PSEUDO_LABELS_FILE = "taught.npz"
LOCK_FILE = ".lock"
STOP_FILE = ".stop"

READY_MODELS = {f"builtin:{file.stem}": file for file in (Path(__file__).parent / "ready").glob("*.safetensors")}


def find_model_file(run: Path | str) -> Path:
    """Return the model file that `run` names: a run directory, a model file, or a key of `READY_MODELS`."""
    path = READY_MODELS.get(str(run)) or Path(run).expanduser()
    if not path.exists():
        raise InputError(f"{path}: no such run directory or model file")
    if path.is_dir() and not (path / MODEL_FILE).is_file():
        raise InputError(f"{path}: holds no {MODEL_FILE}; give a directory that training wrote")
    return path / MODEL_FILE if path.is_dir() else path
