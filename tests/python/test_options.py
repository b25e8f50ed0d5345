"""The one table of options reaches Python and the commands."""

import re
import subprocess
from pathlib import Path

import pytest

import turnout as tn

ROOT = Path(__file__).resolve().parents[2]
DIGITS = ROOT / "examples" / "digits" / "model.onnx"
HEADER = (ROOT / "base" / "options.h").read_text()
ROWS = re.findall(r'Option\{&Options::(\w+),\s*"(\w+)",\s*"([\w-]*)', HEADER)


def test_every_field_has_a_row():
    fields = HEADER[HEADER.index("struct Options {") : HEADER.index("template")]
    declared = re.findall(r"^  [^/\n(]*? (\w+)(?: = .*)?;$", fields, re.MULTILINE)
    assert len(declared) > 10
    assert sorted(declared) == sorted(field for field, _, _ in ROWS)


def test_every_row_is_a_keyword_and_a_flag():
    command = [ROOT / "build" / "turnout", "run", "--help"]
    flags = re.findall(r"--[\w-]+", subprocess.check_output(command, text=True))
    assert {flag for _, _, flag in ROWS if flag} <= set(flags)
    for _, keyword, _ in ROWS:
        assert f" {keyword}: " in tn.load.__doc__
        with pytest.raises(TypeError, match=f"the option {keyword} cannot be"):
            tn.load(DIGITS, **{keyword: object()})


def test_a_misspelled_option_is_named():
    with pytest.raises(TypeError, match=r"no option 'determinstic'.*deterministic"):
        tn.load(DIGITS, determinstic=True)
