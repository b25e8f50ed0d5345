"""A job across two hosts, which are network namespaces of the test's own with a cable between."""

import os
import shutil
import subprocess

import jobs
import pytest

NETWORK = "10.213.0"
# Stands in for ssh. Each host has a name of its own, so that MPI does not use shared memory.
AGENT = """#!/bin/sh
host=$1
shift
exec ip netns exec "{prefix}${{host##*.}}" unshare --uts sh -c "hostname host${{host##*.}}; $*"
"""


@pytest.fixture
def across(tmp_path):
    """The command that starts a rank on each host."""
    prefix = f"turnout{os.getpid()}-"
    if not (shutil.which("ip") and shutil.which("mpiexec.openmpi")):
        pytest.skip("iproute2 or Open MPI is not installed")
    if subprocess.run(["ip", "netns", "add", f"{prefix}1"], check=False).returncode != 0:
        pytest.skip("this user may not make network namespaces")

    def ip(words):
        subprocess.run(["ip", *words.split()], check=True)

    try:
        if subprocess.run(["ip", "netns", "exec", f"{prefix}1", "true"], check=False).returncode:
            pytest.skip("network namespaces cannot be entered here, as in a plain chroot")
        ip(f"netns add {prefix}2")
        ip(f"-n {prefix}1 link add cable type veth peer name cable netns {prefix}2")
        for host in (1, 2):
            ip(f"-n {prefix}{host} address add {NETWORK}.{host}/24 dev cable")
            ip(f"-n {prefix}{host} link set cable up")
            ip(f"-n {prefix}{host} link set lo up")
        agent = tmp_path / "agent"
        agent.write_text(AGENT.format(prefix=prefix))
        agent.chmod(0o755)
        yield [
            *("ip", "netns", "exec", f"{prefix}1", "mpiexec.openmpi", *jobs.OPEN_MPI),
            *("--mca", "plm_rsh_agent", str(agent), "--mca", "btl", "self,tcp"),
            *("--host", f"{NETWORK}.1,{NETWORK}.2", "-n", "2"),
        ]
    finally:
        for host in (1, 2):
            subprocess.run(["ip", "netns", "delete", f"{prefix}{host}"], check=False)


def bytes_received(across):
    counter = [*across[:4], "cat", "/sys/class/net/cable/statistics/rx_bytes"]
    return int(subprocess.run(counter, capture_output=True, check=True).stdout)


def test_a_job_crosses_the_network(across):
    """Between hosts, collectives always run beside the kernels."""
    checks = ["check_small_sums_are_joined", "check_loops", "check_a_result_that_one_rank_drops"]
    jobs.expect_success(jobs.finish([*across, *jobs.command_of("explicit", "cpu", *checks)]), 2)
    assert bytes_received(across) > 2_000_000
    jobs.expect_success(
        jobs.finish(
            [*across, *jobs.command_of("training", "cpu", "check_sharded_optimizer_state")]
        ),
        2,
    )


@pytest.mark.parametrize("fault", ["dies", "shape"])
def test_a_fault_on_the_other_host_ends_the_job(across, fault):
    done = jobs.finish([*across, *jobs.command_of("faults", fault)], seconds=60)
    assert done.returncode != 0, done.stdout
    assert {"dies": "signal 9", "shape": "the ranks disagree"}[fault] in done.stdout
