"""Drivers that use the freedom which Vulkan gives them."""

from pathlib import Path

import pytest
from machine import Machine

# Release 0.1 compiled these: a sum of rows for a `varying` GPU, and `nanmean` for lavapipe.
STORED = Path(__file__).with_name("stored")
ROWS = """
x = np.random.default_rng(0).standard_normal((40, 300)).astype("f")
on_gpu = tn.asarray(x, device="vulkan")
sums, weights = tn.sum(on_gpu, axis=1).numpy(), tn.nn.softmax(on_gpu).numpy()
"""
OPEN = """
try:
    tn.load("{}", "vulkan")
except tn.Error as error:
    print(error)"""


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def test_sums_are_right_where_subgroups_may_be_partial(machine):
    check = """
np.testing.assert_allclose(sums, x.sum(1), atol=1e-4)
np.testing.assert_allclose(weights, np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5)"""
    assert not machine.run(ROWS + check, vulkan="partial").lines("shuffle")


@pytest.mark.parametrize("code", [ROWS, OPEN.format(STORED / "shuffles.plan")], ids=["new", "old"])
def test_a_kernel_that_shuffles_asks_for_full_subgroups(machine, code):
    outcome = machine.run(code, vulkan="varying")
    assert outcome.lines("shuffle") == {"shuffle in full subgroups of 32"}


def test_a_plan_that_shuffles_does_not_run_on_partial_subgroups(machine):
    outcome = machine.run(OPEN.format(STORED / "shuffles.plan"), vulkan="partial")
    assert "the plan needs shuffles" in outcome.printed


def test_a_stored_kernel_with_too_much_shared_memory_is_refused(machine):
    outcome = machine.run(OPEN.format(STORED / "crowded.plan"), vulkan="plain")
    assert "needs 49152 bytes of shared memory, and vulkan:0 has 32768" in outcome.printed


@pytest.mark.parametrize(
    ("trait", "widths"), [("free", "16"), ("tied64", "16 64"), ("tied", "16 32 64")]
)
def test_floats_that_share_a_rounding_mode_all_declare_it(machine, trait, widths):
    code = """
        x = np.linspace(-3, 3, 1001, dtype="f")
        tn.compile(lambda x: tn.astype(x, tn.float16), "p.plan", inputs={"x": x}, targets="vulkan")
        found = tn.load("p.plan", "vulkan").run({"x": x})["output"].numpy()
        np.testing.assert_array_equal(found, x.astype(np.float16))"""
    assert machine.run(code, vulkan=trait).lines("round") == {f"round {widths}"}
