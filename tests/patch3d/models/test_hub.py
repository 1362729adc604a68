import selectors
import socket

import huggingface_hub
from huggingface_hub import constants

from patch3d.models import hub


def test_a_timeout_of_decades_becomes_one_that_a_selector_takes(tmp_path, monkeypatch):
    def download(name, file, revision):
        ours, theirs = socket.socketpair()
        with ours, theirs, selectors.DefaultSelector() as selector:
            selector.register(ours, selectors.EVENT_WRITE)
            selector.select(constants.HF_HUB_ETAG_TIMEOUT)  # As httpcore2 waits for a connection.
        (tmp_path / file).write_text("{}")
        return tmp_path / file

    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert hub.download("owner/name") == tmp_path / "model.safetensors"
