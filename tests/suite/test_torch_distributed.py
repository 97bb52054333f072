"""DTensor and expert parallelism on two local gloo ranks, which always run on the CPU."""

import pytest

from support.backend import output_of, start_python
from support.pytorch import torch


@pytest.mark.skipif(not torch.distributed.is_available(), reason="needs torch.distributed")
@pytest.mark.usefixtures("device")
def test_two_ranks(tmp_path):
    code = "from support import ranks; ranks.main({}, {!r})"
    settings = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": 1, "CUDA_VISIBLE_DEVICES": ""}
    ranks = [start_python(code.format(i, str(tmp_path / "store")), **settings) for i in range(2)]
    try:
        assert all(output_of(rank).endswith("passed\n") for rank in ranks)
    finally:
        for rank in ranks:
            rank.kill()
