"""Jobs of two to four ranks on this host, through both families of MPI."""

import json
import os
import subprocess

import jobs
import pytest

import turnout as tn


@pytest.mark.parametrize(
    ("ranks", "launcher"), [(2, "mpich"), (3, "open-mpi-loopback"), (4, "open-mpi")]
)
def test_collectives(ranks, launcher):
    jobs.run(ranks, "explicit", "cpu", launcher=launcher)


@pytest.mark.parametrize(
    ("ranks", "launcher"), [(2, "mpich"), (3, "open-mpi"), (4, "open-mpi-loopback")]
)
def test_random_sharded_graphs(ranks, launcher):
    count = int(os.environ.get("TURNOUT_SHARDED_GRAPHS", "9"))
    jobs.run(
        ranks,
        "random_graphs",
        "cpu",
        1000 * ranks,
        count,
        launcher=launcher,
        seconds=600 + 10 * count,
    )


@pytest.mark.parametrize(("program", "ranks"), [("sharding", 3), ("training", 2), ("llama", 4)])
def test_sharded_programs(program, ranks):
    jobs.run(ranks, program, "cpu")


@pytest.mark.parametrize(("device", "ranks"), [("vulkan", 2), ("cuda", 1), ("cuda", 2)])
def test_on_a_gpu(device, ranks):
    """One rank with a CUDA GPU of its own uses NCCL. Two that share it go through the host."""
    try:
        tn.asarray(0.0, device=device)
    except tn.Error as error:
        if error.code != "device_unavailable":
            raise
        pytest.skip(f"no {device} device: {error}")
    checks = ["check_movements", "check_small_sums_are_joined", "check_a_saved_plan"]
    jobs.run(ranks, "explicit", device, *(checks if device == "vulkan" else []))
    if device == "cuda":
        jobs.run(ranks, "engines", device)
        jobs.run(ranks, "training" if ranks == 2 else "llama", device)


def test_the_same_program_runs_without_a_launcher():
    jobs.expect_success(jobs.finish(jobs.command_of("random_graphs", "cpu", 0, 1)), 1)
    world = tn.distributed.init()
    assert (world.rank, world.size) == (0, 1)
    assert world.all_gather(world.all_reduce({"x": 2.0}, "mean"))["x"].tolist() == [2]


def test_a_checkpoint_loads_at_other_world_sizes(tmp_path):
    folder = tmp_path / "run"
    jobs.run(3, "checkpoints", "save", folder)
    jobs.run(2, "checkpoints", "load", folder)
    jobs.expect_success(jobs.finish(jobs.command_of("checkpoints", "load", folder)), 1)

    manifest = json.loads((folder / "checkpoint.json").read_text())
    manifest["tensors"]["rows"]["chunk"] = 4
    (folder / "checkpoint.json").write_text(json.dumps(manifest))
    with pytest.raises(ValueError, match=r"0\.safetensors is damaged"):
        tn.distributed.init().load(folder)


def test_a_missing_library_is_named():
    variables = {
        "OMPI_COMM_WORLD_SIZE": "2",
        "OMPI_COMM_WORLD_LOCAL_SIZE": "2",
        "TURNOUT_MPI_LIBRARY": "libabsent.so",
    }
    done = jobs.finish(jobs.command_of("faults", "none"), **variables)
    assert "TURNOUT_MPI_LIBRARY: libabsent.so is not installed" in done.stdout


def test_the_other_familys_library_is_refused():
    """Each process would be a world of its own, and would train on its part alone."""
    jobs.launcher_of("mpich")
    done = jobs.launch(2, "faults", "none", TURNOUT_MPI_LIBRARY="libmpich.so.12")
    assert "has started 2 ranks, but the MPI library sees 1" in done.stdout
    assert "got to the end" not in done.stdout


def test_explain_shows_each_collective_with_its_bytes(tmp_path):
    (tmp_path / "graph.tir").write_text("""turnout 1 graph {
      %x = input() : f32[64, 32] "x"
      %part = shard(%x) {becomes = "split", axis = [0], length = [64], chunk = [16], ranks = [4],
                         rank = [1], latency_seconds = 1e-6, bytes_per_second = 1e10}
      %sum = reduce(%part) {combine = "add", axes = [0]} "total"
      output %sum "y"
    }""")
    program = os.environ.get("TURNOUT", jobs.PROGRAMS.parents[2] / "build" / "turnout")
    command = [program, "explain", "--device", "cpu", tmp_path / "graph.tir"]
    nodes = json.loads(subprocess.check_output(command))["nodes"]
    found = [(node["kernel"], node["ranks"], node["bytes"]) for node in nodes if "ranks" in node]
    assert found == [("mpi.all_reduce", 4, 128)]
    summary = subprocess.check_output([*command, "--summary"], text=True)
    assert "128 bytes 4 mpi.all_reduce total" in " ".join(summary.split())
