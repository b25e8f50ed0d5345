"""Users' kernels and precision floors from the command line."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

TURNOUT = Path(os.environ.get("TURNOUT", Path(__file__).resolve().parents[2] / "build" / "turnout"))
SOFTMAX = "turnout 1 graph { %x = input() : f32[64, 50]  %y = softmax(%x) {axes = [1]}  output %y }"


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TURNOUT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    shutil.copytree(TURNOUT.with_name("example-kernels"), "kernels")
    Path("softmax.tir").write_text(SOFTMAX)


def call(line, program=TURNOUT, succeeds=True):
    done = subprocess.run([program, *line.split()], capture_output=True, text=True, check=False)
    assert (done.returncode == 0) == succeeds, done.stderr
    return done.stdout if succeeds else done.stderr


def edit_contract(*replacements):
    contract = Path("kernels/cpu.toml")
    for old, new in replacements:
        assert old in contract.read_text()
        contract.write_text(contract.read_text().replace(old, new))


def test_a_plan_runs_without_the_kernels_folder():
    edit_contract(("efficiency = 0.03", "efficiency = 100\ncost.launches = 0"))
    call("compile softmax.tir --target cpu --contracts kernels -o softmax.plan")
    shutil.rmtree("kernels")
    assert "example.softmax" in call("dump softmax.plan --format plan")
    x = np.random.default_rng(0).normal(size=(64, 50)).astype(np.float32)
    np.savez("in.npz", x=x)
    call("softmax.plan --inputs in.npz --output out.npz", TURNOUT.with_name("turnout-run"))
    powers = np.exp(x.astype(np.float64))
    exact = powers / powers.sum(axis=1, keepdims=True)
    np.testing.assert_array_max_ulp(np.load("out.npz")["output0"], exact.astype(np.float32), 1)


def test_a_dump_shows_the_softmax_that_stays_whole():
    edit_contract(("efficiency = 0.03", "efficiency = 100\ncost.launches = 0"))
    line = "dump softmax.tir --target cpu --after fuse"
    assert " = softmax(" not in call(line)
    assert " = softmax(" in call(f"{line} --contracts kernels")


def test_fast_admits_a_rough_kernel():
    edit_contract(
        ("efficiency = 0.03", "efficiency = 100\ncost.launches = 0"), ("ulps = 1", "ulps = 1000")
    )
    dump = "dump softmax.tir --target cpu --contracts kernels"
    assert "its error may reach 1000 ulps" in call(dump.replace("dump", "explain"))
    assert 'kernel = "example.softmax"' in call(f"{dump} --precision fast")
    assert "accurate or fast" in call(f"{dump} --precision rough", succeeds=False)


def test_a_malformed_contract_is_refused():
    edit_contract(('tasks = "rows"', 'tasks = "depth"'))
    error = call("contracts --contracts kernels", succeeds=False)
    assert "kernels/cpu.toml:11: kernel 'example.softmax': tasks: 'depth' is not known" in error
