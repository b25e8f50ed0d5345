"""Builds a portable wheel for each Python given, into dist/. conda-forge's toolchain runs it."""

import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from tools.check_install import ROOT, CheckError, check_pip_install

TOOLCHAIN = Path(sys.prefix)
BUILD = ROOT / "build-wheel"
MACHINE = platform.machine()
MOST_BYTES = 40_000_000

COMPILED_IN = (
    "cli11 dlpack fmt libboost-headers libvulkan-headers llvmdev mlir "
    "nlohmann_json spdlog tomlplusplus xxhash"
).split()
# The libraries that auditwheel copies in, and their packages.
COPIED_IN = {
    "libbz2": "bzip2",
    "libcrypto": "openssl",
    "libtbbmalloc": "tbb",
    "libzip": "libzip",
    "libzstd": "zstd",
}


def run(*command: str | Path, **environment: str) -> None:
    subprocess.run(command, check=True, stdout=sys.stderr, env=os.environ | environment)


def gather_notices(folder: Path) -> None:
    """conda keeps a package's licence where it unpacked it."""
    records = [json.loads(path.read_text()) for path in TOOLCHAIN.glob("conda-meta/*.json")]
    unpacked = {record["name"]: Path(record["extracted_package_dir"]) for record in records}
    for package in (*COMPILED_IN, *COPIED_IN.values()):
        shutil.copytree(unpacked[package] / "info" / "licenses", folder / package)
    shutil.copytree(TOOLCHAIN / "share" / "licenses" / "libstdc++", folder / "libstdc++")


def build(python: str, notices: Path, folder: Path) -> Path:
    # Clang's configuration says the same, but also writes this folder into each binary.
    flags = (
        f"--no-default-config --sysroot={TOOLCHAIN}/{MACHINE}-conda-linux-gnu/sysroot "
        f"-isystem {TOOLCHAIN}/include"
    )
    settings = {
        "build-dir": BUILD,
        "install.components": "python;compiler;commands;licenses",
        "cmake.define.CMAKE_CXX_COMPILER_LAUNCHER": "ccache",
        "cmake.define.TURNOUT_NOTICES": notices,
        "cmake.define.TURNOUT_OWN_LIBSTDCXX": "ON",
    }
    run(
        *(python, "-m", "pip", "wheel", "--verbose", "--no-deps", "--wheel-dir", folder, ROOT),
        *(f"--config-settings={name}={value}" for name, value in settings.items()),
        CC="clang-22",
        CXX="clang++-22",
        CCACHE_SLOPPINESS="pch_defines,time_macros",
        CFLAGS=flags,
        CXXFLAGS=f"{flags} -Xclang -fno-pch-timestamp",
        # With libgcc.a first, conversions of half types need no recent libgcc_s.
        LDFLAGS="-fuse-ld=lld -lgcc",
    )
    (wheel,) = folder.glob("*.whl")
    return wheel


def repair(wheel: Path, folder: Path) -> Path:
    run(
        *(sys.executable, "-m", "auditwheel", "repair", "--only-plat", "--wheel-dir", folder),
        *("--plat", f"manylinux_2_28_{MACHINE}", wheel),
        AUDITWHEEL_LD_LIBRARY_PATH=str(TOOLCHAIN / "lib"),
    )
    (repaired,) = folder.glob("*.whl")
    return repaired


def check(wheel: Path) -> None:
    with zipfile.ZipFile(wheel) as archive:
        copies = {
            path.name.partition("-")[0] for path in zipfile.Path(archive, "turnout.libs/").iterdir()
        }
    if copies != COPIED_IN.keys():
        sys.exit(f"error: {wheel.name} holds {sorted(copies)}, but notices for {list(COPIED_IN)}")
    if wheel.stat().st_size > MOST_BYTES:
        sys.exit(f"error: {wheel.name} has {wheel.stat().st_size} bytes, over {MOST_BYTES}")
    if "-abi3-" in wheel.name:
        run(sys.executable, "-m", "abi3audit", "--strict", wheel)


def main() -> None:
    (ROOT / "dist").mkdir(exist_ok=True)
    for python in sys.argv[1:]:
        with tempfile.TemporaryDirectory(prefix="turnout-wheel-") as temporary:
            scratch = Path(temporary)
            gather_notices(scratch / "notices")
            wheel = repair(build(python, scratch / "notices", scratch / "built"), scratch / "done")
            check(wheel)
            check_pip_install(python, wheel, scratch)
            kept = shutil.copy(wheel, ROOT / "dist")
            print(f"{kept}: {wheel.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    try:
        main()
    except (CheckError, subprocess.CalledProcessError) as failure:
        sys.exit(f"error: {failure}")
