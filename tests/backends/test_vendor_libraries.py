"""A process holds one library of each name, which Turnout shares with whatever else is in it."""

import shutil

import pytest
from machine import STAND_INS, Machine

MODELS = {
    "none": "%x = input() : f32[4096]  %y = exp(%x)",
    "cublas": "%a = input() : f32[4096, 4096]  %b = input() : f32[4096, 4096]  %y = matmul(%a, %b)",
    "cudnn": """%x = input() : f32[8, 64, 64, 64]  %w = input() : f32[1, 3, 3, 64, 64]
      %y = conv(%x, %w) {strides = [1, 1], dilations = [1, 1], before = [1, 1], after = [1, 1]}""",
}
FREE_CUDNN = """
version = 1
backend = "cuda"

[[kernel]]
name = "cudnn.conv"
operation = "conv"
entry = "cudnn_conv"
types = ["f32"]
requires = ["has_cudnn == 1"]
layouts = ["contiguous", "columns"]
fuses_epilogue = false
cost = { operations = "1", bytes = "1", efficiency = 1 }
precision = { ulps = 8, repeatable = false }
"""
LOAD = 'tn.load("model.tir", "cuda", contracts=["contracts"])'
LIST = """
files = {line.split()[-1] for line in open("/proc/self/maps")}
print(*sorted(f for f in files if "/libcu" in f and "/libcuda." not in f))"""


@pytest.fixture
def machine(tmp_path):
    (tmp_path / "contracts").mkdir()
    (tmp_path / "contracts" / "cudnn.toml").write_text(FREE_CUDNN)
    return Machine(tmp_path)


def load(machine, model, code=LOAD, cuda="80", **variables):
    (machine.folder / "model.tir").write_text(f"turnout 1 graph {{ {MODELS[model]} output %y }}")
    return machine.run(code + LIST, cuda, **variables)


def install_with_pip(machine, package, name, original):
    folder = machine.folder / "packages" / "nvidia" / package / "lib"
    folder.mkdir(parents=True)
    return str(shutil.copy(STAND_INS / "libraries" / original, folder / name))


@pytest.mark.parametrize(
    ("model", "names"),
    [("none", []), ("cublas", ["libcublasLt.so.13"]), ("cudnn", ["libcudnn.so.9"])],
)
def test_only_what_a_plan_calls_is_loaded(machine, model, names):
    assert load(machine, model).printed.split() == [str(STAND_INS / "libraries" / n) for n in names]


def test_pips_copy_goes_before_the_systems(machine):
    copy = install_with_pip(machine, "cudnn", "libcudnn.so.9", "libcudnn.so.9")
    assert load(machine, "cudnn").printed.split() == [copy]


def test_a_copy_that_the_process_holds_goes_before_pips(machine):
    install_with_pip(machine, "cudnn", "libcudnn.so.9", "libcudnn.so.9")
    outcome = load(machine, "cudnn", f'import ctypes; ctypes.CDLL("libcudnn.so.9"); {LOAD}')
    assert outcome.printed.split() == [str(STAND_INS / "libraries" / "libcudnn.so.9")]


@pytest.mark.parametrize(
    ("card", "driver", "major"), [("80", 13000, 13), ("80", 12080, 12), ("61", 13000, 12)]
)
def test_the_release_suits_the_driver_and_the_card(machine, card, driver, major):
    copies = {
        n: install_with_pip(machine, f"cu{n}", f"libcublasLt.so.{n}", "libcublasLt.so.13")
        for n in (12, 13)
    }
    outcome = load(machine, "cublas", cuda=card, STAND_IN_CUDA_VERSION=driver)
    assert outcome.printed.split() == [copies[major]]


@pytest.mark.parametrize(
    ("card", "driver", "reason"),
    [
        ("70", 13000, "supports sm_75 to sm_120, and the GPU is sm_70"),
        ("130", 13000, "the GPU is sm_130"),
        ("80", 12080, "needs a driver for CUDA 13"),
    ],
)
def test_a_generated_kernel_replaces_a_library_that_does_not_suit(machine, card, driver, reason):
    code = f"""{LOAD}
tn.compile("model.tir", "other.plan", targets="cuda:sm_70", contracts=["contracts"])
try:
    tn.load("other.plan", "cuda")
except tn.Error as error:
    print(error)"""
    outcome = load(machine, "cudnn", code, card, STAND_IN_CUDA_VERSION=driver)
    assert reason in outcome.warnings
    assert "the plan needs cudnn" in outcome.printed and reason in outcome.printed


def test_openblas_keeps_the_threads_that_the_program_chose(machine):
    code = """
        import ctypes
        openblas = ctypes.CDLL("libopenblas.so.0")
        for threads in (3, 1):
            openblas.openblas_set_num_threads(threads)
            for size in (3, 200):
                tn.linalg.cholesky(tn.eye(size)).numpy()
                print(openblas.openblas_get_num_threads())"""
    assert machine.run(code).printed.split() == ["3", "3", "1", "1"]
