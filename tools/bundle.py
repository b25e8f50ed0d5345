"""Packs the programs and the small libraries they need, to run on a machine with no toolchain."""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

FOLDER = "turnout-bundle"
LIMIT_MEBIBYTES = 60
PROGRAMS = ("turnout", "turnout-run", "turnout-tests", "turnout-bench-arrays")
BINARIES = (*PROGRAMS, "libturnout.so", "libturnout_runtime.so.1")

# Opened at run time, so ldd does not list them. NVIDIA's Vulkan driver needs the last two.
LOADERS = ("libopenblas.so.0", "libvulkan.so.1", "libEGL.so.1", "libGLdispatch.so.0")

# The host's own drivers link these, and must keep the versions they were built for.
FROM_HOST = re.compile(r"(ld-linux.*|lib(c|m|mvec|dl|pthread|resolv|rt|util|stdc\+\+|gcc_s))\.so")

ENVIRONMENT = """\
# Source this file from bash.
turnout_bundle=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
export PATH="$turnout_bundle/bin:$PATH"
LD_LIBRARY_PATH="$turnout_bundle/bin${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
export LD_LIBRARY_PATH="$turnout_bundle/lib:$LD_LIBRARY_PATH"
export TURNOUT="$turnout_bundle/bin/turnout"
unset turnout_bundle
"""


class BundleError(Exception):
    pass


def run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def dependencies(binary: Path) -> dict[str, Path]:
    """The libraries that `binary` loads, directly or not, which the host may lack."""
    found = {}
    for name, path in re.findall(r"^\s*(\S+) => (.*?)(?: \(0x\w+\))?$", run("ldd", binary), re.M):
        if name in BINARIES or FROM_HOST.match(Path(name).name):
            continue
        if path == "not found":
            raise BundleError(f"{binary} needs {name}, which is not installed")
        found[name] = Path(path)
    return found


def find_loaders() -> dict[str, Path]:
    cache = run("/sbin/ldconfig", "-p")
    installed = dict(re.findall(r"^\s*(\S+) \(.*64.*\) => (.+)$", cache, re.M))
    if missing := [name for name in LOADERS if name not in installed]:
        raise BundleError(f"not installed: {', '.join(missing)}")
    return {name: Path(installed[name]) for name in LOADERS}


def stage(build: Path, folder: Path) -> None:
    binaries = [build / name for name in BINARIES]
    if missing := [str(path) for path in binaries if not path.exists()]:
        raise BundleError(f"not built: {', '.join(missing)}")
    libraries = find_loaders()
    for binary in [*binaries, *libraries.values()]:
        libraries |= dependencies(binary)

    (folder / "bin").mkdir(parents=True)
    (folder / "lib").mkdir()
    for binary in binaries:
        run("strip", "--strip-unneeded", "-o", folder / "bin" / binary.name, binary)
    shutil.copy(build / "test-kernels.so", folder / "bin")
    shutil.copytree(build / "example-kernels", folder / "bin" / "example-kernels")
    for name, path in libraries.items():
        shutil.copyfile(path, folder / "lib" / name)
    (folder / "env.sh").write_text(ENVIRONMENT)


def pack(build: Path) -> None:
    archive = build / "bundle.tar.xz"
    archive.unlink(missing_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        stage(build, Path(scratch) / FOLDER)
        run("tar", "-C", scratch, "--use-compress-program=xz -1 -T0", "-cf", archive, FOLDER)
    size = archive.stat().st_size / (1 << 20)
    if size >= LIMIT_MEBIBYTES:
        raise BundleError(f"{archive} takes {size:.1f} MiB; the limit is {LIMIT_MEBIBYTES} MiB")
    print(f"{archive}: {size:.1f} MiB. On the other machine:")
    print(f"  tar -xf {archive.name} && source {FOLDER}/env.sh && turnout devices")


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bundle", description=__doc__)
    default = Path(__file__).resolve().parents[1] / "build"
    parser.add_argument("--build-dir", type=Path, default=default, help="holds the programs")
    try:
        pack(parser.parse_args().build_dir.resolve())
    except (BundleError, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
