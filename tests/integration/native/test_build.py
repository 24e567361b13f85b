"""The cache and the compiler, on a core small enough to build in a moment."""

import os
import shutil
import signal
import stat
import subprocess
import sys
import time

import pytest
from support import REPOSITORY

BUILD = """
    import ctypes, pathlib, sys
    from samedevice import SetupError, native
    try:
        core = native.Core("tiny", "a tiny core", pathlib.Path("core").absolute(), sys.argv[1], [])
        path = native.library_for(core)
    except SetupError as error:
        sys.exit(str(error))
    print(ctypes.CDLL(path).answer())
"""


@pytest.fixture
def builder(project):
    project.write("core/answer.cpp", 'extern "C" int answer() { return 42; }')
    project.write("build.py", BUILD)
    project.cache = project.folder / "cache"
    project.build = lambda framework="1.0", **env: project.python(
        "build.py", framework, env={"SAMEDEVICE_CACHE": str(project.cache), **env}
    )
    return project


def start(builder, **env):
    environment = builder.environment({"SAMEDEVICE_CACHE": str(builder.cache), **env})
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    return subprocess.Popen([sys.executable, "build.py", "1.0"], cwd=builder.folder, env=environment, **pipes)


def test_a_core_is_built_once_and_then_needs_no_compiler(builder):
    first, second = builder.build(), builder.build(CXX="no-such-compiler")
    assert (first.stdout, second.stdout) == ("42\n", "42\n")
    assert "compiling a tiny core" in first.stderr
    assert second.stderr == ""
    assert stat.S_IMODE(builder.cache.stat().st_mode) == 0o700


def test_the_source_and_the_framework_are_part_of_the_key(builder):
    builder.build()
    assert "compiling" in builder.build("2.0").stderr
    builder.write("core/answer.cpp", 'extern "C" int answer() { return 43; }')
    assert builder.build().stdout == "43\n"


def test_concurrent_first_runs_share_one_build(builder):
    outputs = [process.communicate() for process in [start(builder) for _ in range(4)]]
    assert [stdout for stdout, _ in outputs] == ["42\n"] * 4
    assert sum("compiling" in stderr for _, stderr in outputs) == 1


def test_a_killed_build_leaves_nothing_behind(builder):
    slow = builder.write(
        "slow", '#!/bin/sh\nwhile [ "$1" != -o ]; do shift; done\necho half > "$2"\nsleep 60\n'
    )
    slow.chmod(0o755)
    process = start(builder, CXX=str(slow))
    while process.poll() is None and not list(builder.cache.glob("*/tiny-*.so")):
        time.sleep(0.05)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    assert builder.build().stdout == "42\n"
    assert not [path for path in builder.cache.iterdir() if path.is_dir()]


def test_a_compile_error_is_quoted(builder):
    builder.write("core/answer.cpp", "#error not this framework")
    outcome = builder.build()
    assert "could not compile a tiny core" in outcome.stderr
    assert "not this framework" in outcome.stderr
    assert not list(builder.cache.glob("*.so"))


def test_a_cache_that_others_can_write_is_refused(builder):
    builder.cache.mkdir()
    builder.cache.chmod(0o777)
    assert "other users can write the cache" in builder.build().stderr


def test_with_no_compiler_the_message_says_what_to_install(builder):
    outcome = builder.build(PATH=str(builder.folder), CXX="")
    assert (
        "no C++ compiler was found: install one (for example `apt install g++ python3-dev`)" in outcome.stderr
    )


def test_other_work_is_done_only_while_a_compiler_runs(builder):
    waiting = "with native.meanwhile(lambda: print('meanwhile')): path ="
    builder.write("build.py", BUILD.replace("path =", waiting))
    assert (builder.build().stdout, builder.build().stdout) == ("meanwhile\n42\n", "42\n")


@pytest.fixture
def prebuilt(builder):
    """The folder of a copy of samedevice that carries the tiny core, as a platform wheel would."""
    package = builder.folder / "samedevice"  # beside build.py, and so found first
    shutil.copytree(REPOSITORY / "src/samedevice", package, ignore=shutil.ignore_patterns("pytorch"))
    builder.build()
    return builder.cache.rename(package / "native/prebuilt")


def test_a_core_that_came_with_the_package_needs_no_compiler_and_no_cache(builder, prebuilt):
    outcome = builder.build(CXX="/bin/false")
    assert (outcome.stdout, outcome.stderr, builder.cache.exists()) == ("42\n", "", False)


def test_a_core_that_came_with_the_package_is_not_used_for_another_framework(builder, prebuilt):
    assert "could not compile" in builder.build("2.0", CXX="/bin/false").stderr
    assert builder.build("2.0").stdout == "42\n"


def test_a_damaged_core_that_came_with_the_package_is_passed_over(builder, prebuilt):
    (core,) = prebuilt.glob("*.so")
    core.write_bytes(b"")
    assert builder.build().stdout == "42\n"


DAMAGE = {
    "truncated": lambda whole: whole[: len(whole) // 4],
    "emptied": lambda whole: b"",
    "overwritten": lambda whole: whole[:1024] + bytes(len(whole) - 1024),
}


def damaged(builder, damage="truncated", pattern="*.so"):
    """Fill the cache, and damage one of its files."""
    builder.build()
    (path,) = builder.cache.glob(pattern)
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    return path


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_core_is_rebuilt_once(builder, damage):
    core = damaged(builder, damage)
    first, second = builder.build(), builder.build()
    assert (first.stdout, second.stdout, second.stderr) == ("42\n", "42\n", "")
    assert f"{core} does not match its checksum" in first.stderr


def test_a_core_whose_checksum_is_damaged_is_rebuilt(builder):
    damaged(builder, "emptied", "*.sha256")
    assert (builder.build().stdout, builder.build().stderr) == ("42\n", "")


def test_concurrent_runs_share_one_rebuild(builder):
    damaged(builder)
    outputs = [process.communicate() for process in [start(builder) for _ in range(4)]]
    assert [stdout for stdout, _ in outputs] == ["42\n"] * 4
    assert sum("compiling" in stderr for _, stderr in outputs) == 1


def test_a_damaged_core_is_named_if_the_cache_cannot_be_written(builder):
    core = damaged(builder)
    lock = core.with_name(f"{core.name}.lock")
    lock.unlink(missing_ok=True)
    lock.mkdir()  # unlike a folder's mode, this stops root too
    complaint = f"{core} does not match its checksum, and cannot be rebuilt: cannot write the cache"
    assert complaint in builder.build().stderr
