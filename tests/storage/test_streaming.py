import pytest
import safetensors.torch
import torch

import feint
from feint.storage.artifact import Artifact, load_artifact
from feint.storage.streaming import load_chunked, save_chunked
from feint.storage.tensors import ChunkedTensor


def test_chunked_file_equals_one_that_safetensors_writes(tmp_path):
    tensors = {"a": torch.randn(131, 3), "b": torch.arange(131)}
    chunked = ChunkedTensor(torch.float32, (131, 3), lambda: tensors["a"].split(50))
    save_chunked(tmp_path / "streamed", "attack", tensors | {"a": chunked}, {"eps": 0.1})
    torch.testing.assert_close(safetensors.torch.load_file(tmp_path / "streamed"), tensors, atol=0, rtol=0)
    assert load_artifact(tmp_path / "streamed", "attack").metadata == {"eps": 0.1}
    Artifact("attack", tensors, {"eps": 0.1}).save(tmp_path / "plain")
    assert torch.equal(torch.cat(list(load_chunked(tmp_path / "plain", "attack")[0]["a"].read_chunks())), tensors["a"])
    (tmp_path / "plain").write_bytes((tmp_path / "plain").read_bytes()[:-1] + b"x")
    with pytest.raises(feint.FeintError, match="checksum"):
        load_chunked(tmp_path / "plain", "attack")
