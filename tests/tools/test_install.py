"""Installs the existing build. `./dev install-check` tries the ways that need a new one."""

import os
import re
from pathlib import Path

import pytest

from tools import check_install
from tools.check_install import C_EXAMPLE, ROOT, libraries_of, run

BUILD = Path(os.environ.get("TURNOUT", ROOT / "build" / "turnout")).parent


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    if not (BUILD / "cmake_install.cmake").exists():
        pytest.skip(f"{BUILD} is not a build folder")
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved here")


@pytest.fixture(scope="module")
def runtime(prefix):
    (library,) = prefix.glob("lib*/libturnout_runtime.so")
    return library


@pytest.fixture(autouse=True)
def environment(prefix, tmp_path, monkeypatch):
    monkeypatch.setenv("TURNOUT_CACHE_DIR", str(tmp_path / "cache"))
    cache = (BUILD / "CMakeCache.txt").read_text()
    for variable, language in (("CC", "C"), ("CXX", "CXX")):
        monkeypatch.setenv(variable, re.search(f"CMAKE_{language}_COMPILER:\\w+=(.*)", cache)[1])


def test_the_commands_and_the_c_example_run(prefix, tmp_path):
    plan = check_install.check_commands(prefix / "bin", tmp_path)
    check_install.check_c_example(prefix, plan, tmp_path)
    assert len((C_EXAMPLE / "classify.c").read_text().splitlines()) < 40


@pytest.mark.parametrize("without_fmt", ["OFF", "ON"])
def test_a_cpp_project_finds_the_package(prefix, tmp_path, without_fmt):
    options = (f"-DCMAKE_PREFIX_PATH={prefix}", f"-DCMAKE_DISABLE_FIND_PACKAGE_fmt={without_fmt}")
    check_install.check_consumer(tmp_path, *options)


def test_the_c_header_needs_only_the_prefix_and_the_compiler(prefix, tmp_path):
    compiler = os.environ["CC"]
    own_headers = run(compiler, "-print-file-name=include").strip()
    (tmp_path / "empty.c").write_text("#include <turnout/runtime.h>\n")
    strict = ("-std=c99", "-pedantic-errors", "-Wall", "-Werror", "-ffreestanding", "-nostdinc")
    folders = ("-isystem", own_headers, "-I", prefix / "include")
    expanded = run(compiler, *strict, *folders, "-E", tmp_path / "empty.c")
    assert "bundled/dlpack/dlpack.h" in expanded
    run(compiler, *strict, *folders, "-fsyntax-only", tmp_path / "empty.c")


def test_headers_stay_in_their_own_folder(prefix):
    assert [path.name for path in (prefix / "include").iterdir()] == ["turnout"]


def test_the_stripped_runtime_is_under_3_mb(runtime, tmp_path):
    run("strip", "-o", tmp_path / "stripped", runtime)
    assert (tmp_path / "stripped").stat().st_size < 3_000_000


def test_the_runtime_has_no_llvm(prefix, runtime):
    for binary in (runtime, prefix / "bin" / "turnout-run"):
        symbols = run("nm", "--demangle", binary)
        assert "turnout::Program::run" in symbols
        assert not re.findall(r"llvm::|mlir::|\bLLVM", symbols)
        assert not [name for name in libraries_of(binary) if re.match("lib(LLVM|MLIR|turn)", name)]


def test_the_runtime_needs_only_the_standard_libraries(runtime):
    names = {name.split(".")[0] for name in libraries_of(runtime)}
    assert names == {"libstdc++", "libgcc_s", "libm", "libc"}
    assert "[libturnout_runtime.so.1]" in run("readelf", "--dynamic", runtime)


def test_the_runtime_exports_what_its_header_declares(prefix, runtime):
    header = (prefix / "include" / "turnout" / "runtime.h").read_text()
    exported = re.findall(
        r" [^A] (\S+?)(?:@.*)?$", run("nm", "-D", "--defined-only", runtime), re.M
    )
    assert set(exported) == set(re.findall(r"(turnout_\w+)\(", header))
