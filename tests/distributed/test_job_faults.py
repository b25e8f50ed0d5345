"""A job that goes wrong ends with an error that says why."""

import jobs
import pytest

# The limit only tells a hang from an end. docs/reference/distributed.md has the times.
HANG_SECONDS = 60
MESSAGES = {
    "shape": "rank 0 is at all_reduce of f32[2, 3] (all_reduce of f32[2, 3]), "
    "but rank 1 is at all_reduce of f32[2, 3] (all_reduce of f32[3, 2])",
    "empty": "but rank 1 is at all_gather along axis 0 of f32[0, 3]",
    "kind": "rank 0 is at all_reduce by min of f32[2, 3], but rank 1 is at all_reduce by max",
    "graph": "(collective 1 of 3 in its function), but rank 1 is at",
    "read": "rank 1 is at reading a sharded tensor, which all ranks must do together",
    "hidden": "(failed runs so far: 1)",
    "plan": "the plan holds the parts of rank 0, but this is rank 1",
    "stuck": "rank 0 has waited 1 s for the others at all_reduce of f32[2, 3]",
    "raises": "the odd rank gives up",
    "dies": "signal 9",
    "ends": "but rank 1 is at the end of its program",
}


@pytest.mark.parametrize(
    ("fault", "launcher"),
    [(fault, "open-mpi" if fault in ("raises", "dies") else "mpich") for fault in MESSAGES]
    + [("raises", "mpich"), ("dies", "mpich"), ("stuck", "open-mpi"), ("ends", "open-mpi")],
)
def test_the_job_ends(fault, launcher, tmp_path):
    done = jobs.launch(2, "faults", fault, tmp_path, launcher=launcher, seconds=HANG_SECONDS)
    assert done.returncode != 0, done.stdout
    assert MESSAGES[fault] in done.stdout
    assert "got to the end" not in done.stdout
