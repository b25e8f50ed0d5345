"""Two processes train one model. Each runs this file as a program."""

import copy
import subprocess
import sys

from torch_support import close, compiled, torch

RANKS = 2


def trained(module, rank):
    draw = torch.Generator().manual_seed(rank)
    optimizer = torch.optim.SGD(module.parameters(), lr=0.1, momentum=0.9)
    for _ in range(4):
        optimizer.zero_grad()
        x, labels = torch.randn(8, 16, generator=draw), torch.randint(4, (8,), generator=draw)
        torch.nn.functional.cross_entropy(module(x), labels).backward()
        optimizer.step()
    return torch.nn.utils.parameters_to_vector(module.parameters()).detach()


def main(rank, meeting):
    torch.distributed.init_process_group("gloo", f"file://{meeting}", rank=rank, world_size=RANKS)
    torch.manual_seed(0)
    nn = torch.nn
    wide = [layer for _ in range(2) for layer in (nn.Linear(600, 600), nn.GELU())]
    module = nn.Sequential(nn.Linear(16, 600), nn.LayerNorm(600), *wide, nn.Linear(600, 4))

    def shared():
        # With several buckets, Dynamo splits the graph so that their exchange can begin early.
        return nn.parallel.DistributedDataParallel(copy.deepcopy(module), bucket_cap_mb=1)

    found = trained(compiled(shared()), rank)
    close(found, trained(shared(), rank))
    assert not torch.allclose(found, trained(module, rank), atol=1e-3)  # the other's data counts
    torch.distributed.destroy_process_group()


def test_data_parallel_training_gives_the_weights_of_eager_pytorch(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", ":".join(sys.path))
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    command = [sys.executable, __file__, tmp_path / "meeting"]
    ranks = [subprocess.Popen([*command, str(rank)]) for rank in range(RANKS)]
    try:
        assert [rank.wait(300) for rank in ranks] == [0] * RANKS
    finally:
        for rank in ranks:
            rank.kill()


if __name__ == "__main__":
    main(int(sys.argv[2]), sys.argv[1])
