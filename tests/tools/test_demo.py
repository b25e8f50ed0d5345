"""The demo, through the built program. TURNOUT overrides its path."""

import json
import subprocess
import sys

import pytest

from examples.digits import demo


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TURNOUT_CACHE_DIR", str(tmp_path))


def run_demo():
    return subprocess.run([sys.executable, demo.__file__], capture_output=True, text=True)


def test_every_device_classifies_the_samples_right():
    devices = json.loads(demo.turnout("devices", "--json"))
    result = run_demo()
    assert result.returncode == 0, result.stderr
    lines = [line.split() for line in result.stdout.splitlines()]
    answers = [list(map(int, words[1:])) for words in lines if words[:1] == ["answer"]]
    assert "cpu" in [device["name"] for device in devices]
    assert answers == [demo.LABELS] * len(devices)


def test_failed_run_fails_the_demo(tmp_path, monkeypatch):
    devices = json.dumps([{"name": "cpu", "description": "broken", "software": False}])
    program = tmp_path / "turnout"
    program.write_text(f"#!/bin/sh\n[ \"$1\" = devices ] && echo '{devices}'\n")
    program.chmod(0o755)
    monkeypatch.setenv("TURNOUT", str(program))
    result = run_demo()
    assert result.returncode == 1
    assert "error: cpu: " in result.stderr
