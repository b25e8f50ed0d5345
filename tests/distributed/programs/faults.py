"""The last rank goes wrong in the way that the argument names. No rank may get to the end."""

import contextlib
import os
import signal
import sys
import time

from support import RANK, SIZE, world

import turnout as tn

fault = sys.argv[1]
is_odd = RANK == SIZE - 1
x = tn.ones((2, 3))

if fault == "shape":
    world.all_reduce([x, x.T if is_odd else x, x])
elif fault == "empty":
    world.all_gather(x[:0] if is_odd else x)
elif fault == "kind":
    world.all_reduce(x, "max" if is_odd else "min")
elif fault == "graph":
    tn.jit(lambda x: [world.all_gather(x) for _ in range(2 if is_odd else 3)])(x)
elif fault == "read":
    sharded = world.shard(x)
    if is_odd:
        sharded.numpy()
elif fault == "hidden":
    with contextlib.suppress(IndexError):
        tn.jit(lambda x, i: world.all_reduce(x[i]))(x, tn.asarray([5 if is_odd else 0]))
elif fault == "plan":
    sharded = world.shard(x, axis=1)
    path = os.path.join(sys.argv[2], "part.plan")
    if RANK == 0:
        tn.compile(lambda y: tn.sum(y * sharded), path, inputs={"y": x})
    world.barrier()
    tn.load(path).run({"y": x})
elif fault == "stuck":
    tn.distributed.init(timeout=1)
    if is_odd:
        time.sleep(1000)
elif is_odd and fault == "raises":
    raise RuntimeError("the odd rank gives up")
elif is_odd and fault == "dies":
    os.kill(os.getpid(), signal.SIGKILL)
elif is_odd and fault == "ends":
    sys.exit(0)
world.all_reduce(x)
print("a rank got to the end")
