"""The files of a standard's folder, which reading and writing must agree on."""

from pathlib import Path

FORMAT_VERSION = 1
BUILT_IN = Path(__file__).parents[1] / "standards"
STANDARD_FILE = "standard.toml"
COLOR_TABLE = "colors.csv"  # Only `save_standard` writes this, so it marks a saved standard.
ARTWORK = "artwork"
SCENES_FILE = "scenes.safetensors"  # Kept beside the standard that a model was trained on.
RESTORE_OR_RETRAIN = "restore it from a copy, or train again in a new workdir"
