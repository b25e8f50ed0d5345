"""What `turnout devices` tells, and what a CUDA driver is told of a kernel."""

import json
import os
import re

from machine import ROOT, Machine

LIST = f"""
import subprocess
subprocess.run(["{ROOT / "build" / "turnout"}", "devices", *FLAGS], check=True)"""


def test_each_device_has_a_vendor_memory_and_an_identity(tmp_path):
    machine, gpus = Machine(tmp_path), {"cuda": "80 90", "vulkan": "nvidia other"}
    listed = json.loads(machine.run("FLAGS = ['--json']" + LIST, **gpus).printed)
    found = {d["name"]: (d["vendor"], d["memory_bytes"], d["identity"]) for d in listed}
    first, second = "01010101-0101-0101-0101-010101010101", "02020202-0202-0202-0202-020202020202"
    assert found["cuda:0"] == ("NVIDIA", 8 << 30, first)
    assert found["cuda:1"] == ("NVIDIA", 16 << 30, second)
    assert found["vulkan:0"][::2] == ("NVIDIA", first)
    assert found["vulkan:1"][::2] == ("0x1234", second)
    assert found["vulkan:0"][1] >= 1 << 28
    assert found["cpu"][1] == os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
    assert all(found["cpu"])
    assert f"NVIDIA, 16.0 GiB, {second}" in machine.run("FLAGS = []" + LIST, **gpus).printed


def test_the_driver_gets_the_shared_memory_that_the_plan_states(tmp_path):
    code = f"""
        import subprocess
        inputs = {{"h": (tn.float16, (1024, 1024))}}
        tn.compile(lambda h: h @ h, "p.plan", inputs=inputs, targets="cuda:sm_90a",
                   driver_only=True)
        tn.load("p.plan", "cuda")
        subprocess.run(["{ROOT / "build" / "turnout"}", "dump", "p.plan", "--format", "plan"])
    """
    outcome = Machine(tmp_path).run(code, cuda="90")
    (stated,) = re.findall(r"shared_bytes = (\d+), .*architecture = sm_90a", outcome.printed)
    assert int(stated) >= 48 << 10
    assert outcome.lines("attribute") == {f"attribute 8 is {stated}"}


def test_a_forked_child_never_calls_the_cuda_driver(tmp_path):
    code = """
        x = tn.asarray(np.ones(99999, "f"), device="cuda")
        model = tn.load(DIGITS, "cuda", driver_only=True)
        if (child := os.fork()) == 0:
            for use in (x.numpy, lambda: model.run({"image": SAMPLES["image"]})):
                try:
                    use()
                except tn.Error as error:
                    print(error)
            del x, use, model
            tn.release_memory()
            print(tn.load(DIGITS).device)
            sys.exit()
        print(os.waitpid(child, 0)[1])
    """
    *errors, device, status = Machine(tmp_path).run(code, cuda="80").printed.splitlines()
    assert ["forked, so cuda cannot be used" in e for e in errors] == [True] * 2
    assert (device, status) == ("cpu", "0")
