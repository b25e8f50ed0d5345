"""Which GPUs `auto` takes, for a model and for a plan."""

import pytest
from machine import Machine

MODEL = "model = tn.load(DIGITS)"
PLAN = """
tn.compile(DIGITS, "digits.plan", targets=["cpu", "cuda:sm_75", "vulkan"])
model = tn.load("digits.plan")"""
CLASSIFY = """
inputs = {"image": SAMPLES["image"][:20]}
found, expected = (m.run(inputs)["probabilities"].numpy() for m in (model, tn.load(DIGITS, "cpu")))
np.testing.assert_allclose(found, expected, atol=1e-5)"""
WITH_STATE = {
    "model": """
open("count.tir", "w").write('''turnout 1 graph {
  %x = input() : f32[64] "x"  %y = exp(%x)  output %y "y" }''')
model = tn.load("count.tir", state={"x": "y"})""",
    "plan": """
tn.compile(lambda x: {"y": tn.exp(x) * np.arange(64, dtype="f")}, "count.plan",
           inputs={"x": tn.zeros(64)}, state={"x": "y"}, targets=["cpu", "cuda:sm_75"])
model = tn.load("count.plan")""",
}
each_source = pytest.mark.parametrize("load", [MODEL, PLAN], ids=["model", "plan"])


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.mark.parametrize(
    ("capability", "ptx"), [(50, 50), (52, 52), (61, 61), (107, 100), (120, 120), (135, 120)]
)
def test_old_and_future_gpus_get_kernels_that_they_can_load(machine, capability, ptx):
    outcome = machine.run('tn.load(DIGITS, "cuda")', cuda=str(capability))
    assert outcome.lines("load") == {f"load sm_{ptx} on cuda:0"}
    assert "recognized" not in outcome.warnings


def test_a_gpu_that_is_too_old_is_left_out(machine):
    assert "needs sm_50 or later" in machine.run(MODEL + CLASSIFY, cuda="35").warnings


@each_source
@pytest.mark.parametrize(
    ("trait", "reason"), [("busy", "is busy"), ("full", "memory"), ("cramped", "memory")]
)
def test_the_cpu_serves_beside_a_busy_gpu(machine, load, trait, reason):
    warnings = machine.run(load + CLASSIFY, cuda=f"80,{trait}").warnings.splitlines()
    assert any("left out" in line and "cuda" in line and reason in line for line in warnings)


@each_source
def test_the_cpu_serves_beside_a_busy_vulkan_gpu(machine, load):
    assert "left out" in machine.run(load + CLASSIFY, vulkan="busy").warnings


@each_source
def test_a_free_gpu_serves_beside_a_busy_one(machine, load):
    assert machine.run(load, cuda="80,busy 80").devices("load") == {"cuda:1"}


@pytest.mark.parametrize("source", WITH_STATE)
@pytest.mark.parametrize("trait", ["busy", "full"])
def test_a_state_goes_where_there_is_room(machine, source, trait):
    assert machine.run(WITH_STATE[source], cuda=f"80,{trait} 80").devices("load") == {"cuda:1"}
    outcome = machine.run(WITH_STATE[source] + "\nmodel.session().run({})", cuda=f"80,{trait}")
    assert "left out" in outcome.warnings


def test_a_busy_gpu_that_is_named_is_an_error(machine):
    code = """
        try:
            tn.load(DIGITS, "cuda")
        except tn.Error as error:
            print(error)"""
    assert "the device is busy" in machine.run(code, cuda="80,busy 80").printed


def test_identical_gpus_each_serve_through_one_backend(machine):
    outcome = machine.run(MODEL, cuda="80 80", vulkan="a b c")
    assert outcome.devices("open") == {"cuda:0", "cuda:1", "vulkan:2"}
    assert outcome.devices("load") == {"cuda:0", "cuda:1"}


def test_vulkan_is_no_way_to_a_gpu_that_cuda_hides(machine):
    outcome = machine.run(MODEL, cuda="80", vulkan="nvidia nvidia other", CUDA_VISIBLE_DEVICES=0)
    assert outcome.devices("open") == {"cuda:0", "vulkan:2"}


def test_a_plan_uses_a_second_gpu_of_the_same_name(machine):
    (machine.folder / "halves.tir").write_text(
        "turnout 1 graph { %x = input() : f16[64]  %y = exp(%x)  output %y }"
    )
    for number, is_used in ((0, False), (1, True)):
        machine.run(
            f'tn.compile("halves.tir", "p.plan", device="cuda,vulkan:{number}")', "80", "a b"
        )
        # The Vulkan driver notes each kernel that rounds halves.
        assert bool(machine.run('tn.load("p.plan")', "80", "a b").lines("round")) == is_used
