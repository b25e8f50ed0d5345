"""Installs Turnout in each way, outside the checkout, and runs the digits model with the result."""

import argparse
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from examples.digits.demo import LABELS, MODEL, SAMPLES, read_rows

ROOT = Path(__file__).resolve().parents[1]
CONSUMER = ROOT / "tools" / "consumer"
C_EXAMPLE = ROOT / "examples" / "runtime"

# An archive or a wheel must bring these, or do without.
NOT_FROM_SYSTEM = re.compile(r"lib(fmt|spdlog|tbb|zip|turnout|LLVM|MLIR)")

# Packaging does not depend on the optimizer.
BUILD_TYPE = "None"

# A precompiled header ties objects to its path, so every build of every run takes this one.
PRECOMPILED = ROOT / "build-precompiled"
SHARED_HEADER = (
    f"-DTURNOUT_PRECOMPILED_HEADER={PRECOMPILED}/CMakeFiles/turnout_precompiled.dir/cmake_pch.hxx"
)

PYTHON_PROGRAM = """\
import sys, turnout as tn
outputs = tn.load(sys.argv[1], device="cpu").run(tn.load_weights(sys.argv[2]))
print(*tn.argmax(outputs["probabilities"], axis=1).numpy())
matrix = tn.eye(200, device="cpu") + 1
assert tn.allclose(matrix @ tn.linalg.solve(matrix, matrix[0]), matrix[0], atol=1e-3)
assert "libscipy_openblas.so" in open("/proc/self/maps").read()
try:
    matrix @ matrix[:3]
except tn.Error:
    sys.exit()
sys.exit("an error did not reach Python")
"""


class CheckError(Exception):
    pass


def expect(condition: object, problem: str) -> None:
    if not condition:
        raise CheckError(problem)


def run(*command: str | Path, folder: Path | None = None) -> str:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    log = "\n".join((done.stdout + done.stderr).splitlines()[-60:])
    line = " ".join(map(str, command))
    expect(done.returncode == 0, f"{line} ended with exit status {done.returncode}:\n{log}")
    return done.stdout


def build(source: Path, folder: Path, *options: str) -> Path:
    run("cmake", "-G", "Ninja", "-S", source, "-B", folder, *options)
    run("cmake", "--build", folder)
    return folder


def libraries_of(binary: Path) -> dict[str, str]:
    return dict(re.findall(r"^\s*(\S+) => (.*?)(?: \(0x\w+\))?$", run("ldd", binary), re.M))


def megabytes(path: Path) -> str:
    return f"{path.stat().st_size / 1e6:.1f} MB"


def expect_labels(printed: str) -> None:
    expect(printed.split() == [str(label) for label in LABELS], f"wrong digits: {printed}")


def check_run(folder: Path, *command: str | Path) -> None:
    output = folder / "out.npz"
    output.unlink(missing_ok=True)
    run(*command, "--inputs", SAMPLES, "--output", output, "--device", "cpu", folder=folder)
    expect_labels(" ".join(str(row.index(max(row))) for row in read_rows(output, "probabilities")))


def compile_plan(turnout: Path, folder: Path) -> Path:
    plan = folder / "digits.plan"
    run(turnout, "compile", MODEL, "--device", "cpu", "-o", plan, folder=folder)
    return plan


def check_commands(programs: Path, folder: Path) -> Path:
    """Runs the model and a plan of it, and returns the plan."""
    check_run(folder, programs / "turnout", "run", MODEL)
    plan = compile_plan(programs / "turnout", folder)
    check_run(folder, programs / "turnout-run", plan)
    return plan


def check_c_example(prefix: Path, plan: Path, folder: Path) -> None:
    example = build(C_EXAMPLE, folder / "c", f"-DCMAKE_PREFIX_PATH={prefix}") / "classify"
    printed = run(example, plan)
    expect(printed.startswith("7,"), f"the C example took a 7 for {printed}")


def check_consumer(folder: Path, *options: str) -> None:
    expect_labels(run(build(CONSUMER, folder, *options) / "consumer", MODEL, SAMPLES))


def check_self_contained(root: Path) -> None:
    binaries = [*root.glob("bin/*"), *root.glob("*.so"), *root.glob("lib*/libturnout*.so*")]
    expect(len(binaries) >= 4, f"{root} has only {binaries}")
    for binary in binaries:
        for name, path in libraries_of(binary).items():
            expect(path != "not found", f"{binary} cannot find {name}")
            is_own = Path(path).resolve().is_relative_to(root.resolve())
            expect(is_own or not NOT_FROM_SYSTEM.match(name), f"{binary} uses {path}")
    for package in ("libtbb", "libzip", "libtomlplusplus", "libfmt", "llvm"):
        expect(list(root.glob(f"**/licenses/{package}*")), f"there is no notice for {package}")


class Ways:
    """Every build lies one level below a copy of the source, so ccache sees the same paths."""

    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch

    @cached_property
    def source(self) -> Path:
        """The working tree as it is, committed to a new repository."""
        copy = self.scratch / "turnout"
        listing = run("git", "ls-files", "-z", "-co", "--exclude-standard", folder=ROOT)
        for name in listing.split("\0"):
            if (ROOT / name).is_file():
                (copy / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(ROOT / name, copy / name)
        git = ("git", "-c", "user.name=check", "-c", "user.email=", "-c", "commit.gpgsign=false")
        for step in (["init"], ["add", "--all"], ["commit", "--message", "Copy the working tree"]):
            run(*git, *step, folder=copy)
        return copy

    def build_source(self, name: str, *options: str) -> Path:
        common = (f"-DCMAKE_BUILD_TYPE={BUILD_TYPE}", SHARED_HEADER)
        return build(self.source, self.source / name, *common, *options)

    @cached_property
    def whole_build(self) -> Path:
        return self.build_source("build-whole", "-DTURNOUT_BUILD_TESTS=OFF")

    def install(self, folder: Path) -> str:
        prefix = folder / "prefix"
        run("cmake", "--install", self.whole_build, "--prefix", prefix)
        check_c_example(prefix, check_commands(prefix / "bin", folder), folder)
        check_consumer(folder / "consumer", f"-DCMAKE_PREFIX_PATH={prefix}")
        return "commands, and find_package from C and C++"

    def archive(self, folder: Path) -> str:
        run("cpack", "--config", self.whole_build / "CPackConfig.cmake", "-B", folder)
        (archive,) = folder.glob("*.tar.gz")
        run("tar", "-xf", archive, folder=folder)
        prefix = folder / archive.name.removesuffix(".tar.gz")
        check_self_contained(prefix)
        check_c_example(prefix, check_commands(prefix / "bin", folder), folder)
        without_fmt = "-DCMAKE_DISABLE_FIND_PACKAGE_fmt=ON"
        check_consumer(folder / "consumer", f"-DCMAKE_PREFIX_PATH={prefix}", without_fmt)
        return f"{archive.name}, {megabytes(archive)}"

    def runtime(self, folder: Path) -> str:
        without_mlir = ("-DTURNOUT_BUILD_COMPILER=OFF", "-DTURNOUT_MLIR_PREFIX=/nonexistent")
        prefix = folder / "prefix"
        built = self.build_source("build-runtime", *without_mlir)
        run("cmake", "--install", built, "--prefix", prefix)
        plan = compile_plan(self.whole_build / "turnout", folder)
        check_run(folder, prefix / "bin" / "turnout-run", plan)
        check_c_example(prefix, plan, folder)
        return "turnout-run and the C example, built without MLIR"

    def subdirectory(self, folder: Path) -> str:
        source = f"-DTURNOUT_SOURCE={self.source}"
        check_consumer(self.source / "build-parent", source, SHARED_HEADER)
        return "both libraries"

    def wheel(self, folder: Path) -> str:
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", folder, self.source)
        (wheel,) = folder.glob("*.whl")
        with zipfile.ZipFile(wheel) as archive:
            copies = [name for name in archive.namelist() if "libturnout.so" in name]
        expect(len(copies) == 1, f"the wheel has {copies}")
        check_self_contained(check_pip_install(sys.executable, wheel, folder))
        return f"{wheel.name}, {megabytes(wheel)}"

    def git(self, folder: Path) -> str:
        address = f"git+{self.source.as_uri()}"
        check_self_contained(check_pip_install(sys.executable, address, folder))
        return "the package and the commands"


def check_pip_install(base_python: str, requirement: str | Path, folder: Path) -> Path:
    """Uses the package and its commands in a fresh environment, and returns its folder."""
    environment = folder / "environment"
    python = environment / "bin" / "python"
    run(base_python, "-m", "venv", environment)
    run(python, "-I", "-m", "pip", "install", "--no-compile", requirement, folder=folder)
    (package,) = environment.glob("lib/*/site-packages/turnout")
    check_commands(environment / "bin", folder)
    dumped = run(environment / "bin" / "turnout", "dump", MODEL, "--device", "cpu")
    expect("cpu.conv" in dumped, f"turnout dump printed {dumped}")
    expect_labels(run(python, "-I", "-c", PYTHON_PROGRAM, MODEL, SAMPLES, folder=folder))
    return package


WAYS: dict[str, Callable[[Ways, Path], str]] = {
    "install": Ways.install,
    "archive": Ways.archive,
    "runtime": Ways.runtime,
    "subdirectory": Ways.subdirectory,
    "wheel": Ways.wheel,
    "git": Ways.git,
}


def set_environment(scratch: Path) -> None:
    # pip's own copy of nanobind would have a new path, and so new objects, in each build.
    nanobind = run(sys.executable, "-m", "nanobind", "--cmake_dir").strip()
    os.environ.pop("LD_LIBRARY_PATH", None)
    os.environ.update(
        CCACHE_BASEDIR=str(scratch),
        CCACHE_SLOPPINESS="pch_defines,time_macros",
        CMAKE_ARGS=shlex.join([SHARED_HEADER, f"-Dnanobind_DIR={nanobind}"]),
        CXXFLAGS="-DNDEBUG",
        SKBUILD_BUILD_DIR="build-wheel",
        SKBUILD_CMAKE_BUILD_TYPE=BUILD_TYPE,
        TMPDIR=str(scratch),
        TURNOUT_CACHE_DIR=str(scratch / "cache"),
    )


def precompile() -> None:
    options = (f"-DCMAKE_BUILD_TYPE={BUILD_TYPE}", "-DCMAKE_CXX_COMPILER_LAUNCHER=")
    run(
        "cmake", "-G", "Ninja", "-S", ROOT, "-B", PRECOMPILED, "-DTURNOUT_BUILD_TESTS=OFF", *options
    )
    run("cmake", "--build", PRECOMPILED, "--target", "turnout_precompiled")


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev install-check", description=__doc__)
    parser.add_argument("ways", nargs="*", metavar="WAY", help=f"{', '.join(WAYS)} (default: all)")
    names = parser.parse_args().ways or list(WAYS)
    if unknown := [name for name in names if name not in WAYS]:
        parser.error(f"unknown way '{unknown[0]}'; choose from {', '.join(WAYS)}")

    status = 0
    with tempfile.TemporaryDirectory(prefix="turnout-install-") as temporary:
        scratch = Path(temporary).resolve()
        set_environment(scratch)
        precompile()
        ways = Ways(scratch)
        for name in dict.fromkeys(names):
            start = time.monotonic()
            (scratch / name).mkdir()
            try:
                result = WAYS[name](ways, scratch / name)
                print(f"{name}: passed in {time.monotonic() - start:.0f} s: {result}", flush=True)
            except (CheckError, OSError) as error:
                print(f"{name}: FAILED: {error}", flush=True)
                status = 1
    return status


if __name__ == "__main__":
    try:
        sys.exit(main())
    except CheckError as failure:
        sys.exit(f"error: {failure}")
