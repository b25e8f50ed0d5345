"""The arguments are what to do, and a folder."""

import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from support import RANK, SIZE, same, world

import turnout as tn

action, folder = sys.argv[1], Path(sys.argv[2])
NUMBERS = np.arange(35, dtype=np.float32).reshape(7, 5)


def state(scale):
    return {
        "rows": world.shard(NUMBERS * scale),
        "columns": [world.shard(tn.astype(NUMBERS * scale, tn.bfloat16), axis=1, multiple=4)],
        "whole": tn.asarray(NUMBERS * scale),
        "step": scale,
    }


def expect(found, scale):
    for x in (found["rows"], found["columns"][0], found["whole"]):
        same(tn.astype(x, tn.float32), NUMBERS * scale)
    assert found["step"] == scale


if action == "save":
    world.save(folder, state(1))
    world.save(folder, state(2))
    assert len(list(folder.iterdir())) == SIZE + 2
    world.barrier()
    full = mock.patch.object(tn._core, "_save_weights", side_effect=OSError("the disk is full"))
    if RANK == SIZE - 1:
        full.start()
    with pytest.raises(OSError, match="the disk is full"):
        world.save(folder, state(3))
else:
    expect(world.load(folder, like=state(0)), 2)
    across = state(0) | {"rows": world.shard(NUMBERS, axis=1), "whole": world.shard(NUMBERS)}
    across["columns"] = world.gather(across["columns"])
    found = world.load(folder, like=across)
    expect(found, 2)
    flat = world.load(folder)
    same(flat["rows"], NUMBERS * 2)
    if SIZE > 1:
        assert [world.sharded_axis(found[name]) for name in ("rows", "whole")] == [1, 0]
        assert [world.sharded_axis(flat[name]) for name in ("columns.0", "whole")] == [1, None]
    with pytest.raises(ValueError, match=r"'rows' is float32\[7, 5\], but should be float32\[5\]"):
        world.load(folder, like=state(0) | {"rows": NUMBERS[0]})
print(f"rank {RANK} has passed")
