"""What a test needs, and what becomes of a test that cannot have it. This module is a pytest plugin.

A test that lacks something is skipped. CI sets FORBID_SKIPS, and then a skip is a failure, unless the test
is marked as needing what CI cannot have: `real_gpu` or `cuda_wheel`.
"""

import importlib.util
import os
from pathlib import Path

import pytest

from support import REPOSITORY

# `@needs("lightning")`, or `pytestmark = needs("tensorflow")` for a whole file.
needs = pytest.mark.needs

# Where tools/test has installed Triton, Liger, bitsandbytes, peft and NVML's bindings, for PYTHONPATH.
GPU_LIBRARIES = REPOSITORY / ".venv/gpu-libraries/site-packages"
WITH_GPU_LIBRARIES = {"PYTHONPATH": str(GPU_LIBRARIES)}

_BEYOND_CI = ("real_gpu", "cuda_wheel")


def old_pytest(pytest_version, pluggy_version):
    """A test's parameter: the folder in which tools/test has installed these releases, for PYTHONPATH."""
    # Under any other name than `site-packages`, samedevice would take pytest for the user's own code.
    folder = REPOSITORY / f".venv/old-pytest/{pytest_version}-{pluggy_version}/site-packages"
    return pytest.param(folder, marks=needs(folder), id=f"pytest {pytest_version}, pluggy {pluggy_version}")


def pytest_configure(config):
    for marker in (
        "needs(*packages): needs these optional packages, or the folders that hold some",
        "real_gpu: needs a real GPU",
        "cuda_wheel: needs torch's CUDA wheel, or a package that only comes or works with it",
    ):
        config.addinivalue_line("markers", marker)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if reason := _what_is_lacking(item):
        pytest.skip(f"needs {reason}")


def _what_is_lacking(item):
    if any(map(item.get_closest_marker, _BEYOND_CI)):
        import torch

        if not torch.version.cuda:
            return "torch's CUDA wheel"
        if item.get_closest_marker("real_gpu") and not torch.cuda.is_available():
            return "a real GPU"
    packages = [package for marker in item.iter_markers("needs") for package in marker.args]
    return ", ".join(str(package) for package in packages if not _is_installed(package))


def _is_installed(package):
    return package.is_dir() if isinstance(package, Path) else importlib.util.find_spec(package)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    report = yield
    if not hasattr(report, "wasxfail") and not any(map(item.get_closest_marker, _BEYOND_CI)):
        _fail_a_forbidden_skip(report)
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    report = yield
    _fail_a_forbidden_skip(report)
    return report


def _fail_a_forbidden_skip(report):
    if report.skipped and os.environ.get("FORBID_SKIPS"):
        _file, _line, reason = report.longrepr
        report.outcome, report.longrepr = "failed", f"FORBID_SKIPS is set. {reason}"
