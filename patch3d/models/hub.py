"""Downloading a model's files from huggingface.co. None of them is code."""

import re
from pathlib import Path

from patch3d.core.errors import InputError
from patch3d.models.networks.weights import CONFIG, WEIGHTS

PICKLED_WEIGHTS = "pytorch_model.bin"
PROCESSOR_CONFIG = "preprocessor_config.json"
# Behind a mirror, HF_HUB_ETAG_TIMEOUT may be set to decades, to mean no limit. The hub's HTTP
# library then overflows whenever it opens a connection.
_LONGEST_TIMEOUT_SECONDS = 86_400


def is_hub_name(source: str) -> bool:
    """Whether this has the form `owner/name` or `owner/name@revision`."""
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*(@\w[\w./-]*)?", source))


def download(source: str) -> Path:
    """Returns the weights file, which has the model's configs beside it."""
    from huggingface_hub.errors import EntryNotFoundError  # Slow to import, and seldom needed.

    name, _, revision = source.partition("@")
    try:
        config = _download_file(name, CONFIG, revision or None)
        commit = config.parent.name  # So that all files are of one version.
        if b'"model_type"' in config.read_bytes():
            _download_if_there(name, PROCESSOR_CONFIG, commit)
        try:
            return _download_file(name, WEIGHTS, commit)
        except EntryNotFoundError:
            return _download_file(name, PICKLED_WEIGHTS, commit)
    except Exception as error:  # The hub client raises its HTTP library's errors as they are.
        raise _download_error(source, error) from None


def processor_folder(name_or_path: str) -> Path | None:
    """The folder with the image processor of a model that transformers has loaded, if any."""
    from huggingface_hub.errors import RepositoryNotFoundError

    if name_or_path and Path(name_or_path).is_dir():
        return Path(name_or_path)
    if not is_hub_name(name_or_path):
        return None
    try:
        file = _download_if_there(name_or_path, PROCESSOR_CONFIG, None)
    except RepositoryNotFoundError:  # It was a folder, which has gone.
        return None
    except Exception as error:  # As above.
        raise _download_error(name_or_path, error) from None
    return file.parent if file else None


def _download_file(name: str, file: str, revision: str | None) -> Path:
    import huggingface_hub
    from huggingface_hub import constants

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _LONGEST_TIMEOUT_SECONDS)
    return Path(huggingface_hub.hf_hub_download(name, file, revision=revision))


def _download_if_there(name: str, file: str, revision: str | None) -> Path | None:
    from huggingface_hub.errors import EntryNotFoundError

    try:
        return _download_file(name, file, revision)
    except EntryNotFoundError:
        return None


def _download_error(name: str, error: Exception) -> InputError:
    cause = str(error).strip().partition("\n")[0] or type(error).__name__
    return InputError(
        f"model {name!r} is not a local path, and downloading it from huggingface.co failed "
        f"({cause}); check the name and the connection, or give a local safetensors file"
    )
