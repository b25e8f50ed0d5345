"""The cache's limit and command, and the findings of audits, which must outlive it."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from capped import TURNOUT

OWN = ("--device", "cpu", "--contracts", "kernels")


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("TURNOUT_CACHE_DIR", "TURNOUT_STATE_DIR", "XDG_CACHE_HOME", "XDG_STATE_HOME"):
        monkeypatch.delenv(name, raising=False)


CACHE, STATE = Path(".cache/turnout"), Path(".local/state/turnout")


def call(*arguments, status=0):
    done = subprocess.run([TURNOUT, *arguments], capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stderr
    return done.stdout if status == 0 else done.stderr


def graph_of(function):
    text = f"turnout 1 graph {{ %x = input() : f32[4096] %y = {function}(%x) output %y }}"
    Path("m.tir").write_text(text)
    return "m.tir"


def kernels():
    return {path for path in CACHE.iterdir() if path.is_file()}


def compiled(function):
    """The entries that compiling it adds."""
    before = kernels()
    call("compile", graph_of(function), "--target", "cpu", "-o", "m.plan")
    return kernels() - before


def test_the_least_recently_used_kernels_go_first(monkeypatch):
    CACHE.mkdir(parents=True)
    entries = {function: compiled(function).pop() for function in ("sin", "cos", "tan", "atan")}
    for age, path in enumerate(entries.values()):
        os.utime(path, (age, age))
    assert compiled("sin") == set()
    limit = sum(path.stat().st_size for path in kernels())
    monkeypatch.setenv("TURNOUT_CACHE_LIMIT", str(limit))
    assert len(compiled("abs")) == 1
    assert [entries[function].exists() for function in ("sin", "cos", "atan")] == [
        True,
        False,
        True,
    ]
    report = json.loads(call("cache", "--json"))
    assert report["bytes"] == sum(path.stat().st_size for path in kernels()) <= limit
    assert (report["folder"], report["limit_bytes"]) == (str(CACHE.resolve()), limit)


def test_clearing_leaves_other_files_alone():
    call("bench", graph_of("exp"), "--device", "cpu", "--seconds", "0")
    others = {CACHE / "notes.txt", CACHE / ("0" * 32)}
    for path in others:
        path.write_text("This is not a kernel, whatever its name may suggest.")
    (CACHE / ".turnout-1.tmp").touch()
    os.utime(CACHE / ".turnout-1.tmp", (0, 0))
    assert kernels() > others
    assert "limit   512 MiB" in call("cache", "clear")
    assert {path for path in CACHE.rglob("*") if path.is_file()} == others


def test_a_wrong_limit_is_named(monkeypatch):
    monkeypatch.setenv("TURNOUT_CACHE_LIMIT", "plenty")
    assert "TURNOUT_CACHE_LIMIT is 'plenty'" in call("cache", status=1)


def is_chosen():
    text = "turnout 1 graph { %x = input() : f32[64, 50] %y = softmax(%x) {axes = [1]} output %y }"
    Path("m.tir").write_text(text)
    return 'kernel = "example.softmax"' in call("dump", "m.tir", *OWN)


@pytest.fixture
def finding():
    """The file that bars a kernel, which is cheap and claims more accuracy than it has."""
    contract = (
        shutil.copytree(Path(TURNOUT).with_name("example-kernels"), Path("kernels")) / "cpu.toml"
    )
    cheap = contract.read_text().replace("efficiency = 0.03", "efficiency = 100\ncost.launches = 0")
    contract.write_text(cheap.replace("ulps = 1", "ulps = 0.1"))
    assert is_chosen()
    call("audit", "--quick", "--kernel", "example.softmax", *OWN, status=1)
    (path,) = STATE.rglob("finding-*")
    return path


def test_a_failed_kernel_stays_barred(finding):
    shutil.rmtree(CACHE)
    assert not is_chosen()
    finding.write_bytes(finding.read_bytes()[:10])
    assert not is_chosen()


@pytest.mark.parametrize("first", ["use", "clear"])
def test_a_finding_in_the_cache_counts_and_is_saved(finding, first):
    older = CACHE / finding.relative_to(STATE)
    older.parent.mkdir(parents=True, exist_ok=True)
    finding.rename(older)
    if first == "use":
        assert not is_chosen()
    else:
        call("cache", "clear")
    shutil.rmtree(CACHE)
    assert not is_chosen()
