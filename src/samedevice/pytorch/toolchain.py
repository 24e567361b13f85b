"""Building and loading C++ against the installed torch."""

import importlib.machinery
import importlib.util
import re
import sysconfig
from pathlib import Path
from typing import Any

import torch

from samedevice import native
from samedevice.model.cards import MAX_GPUS

# (major, minor). C++ sees it as TORCH_RELEASE: 213 for 2.13.
RELEASE = tuple(int(part) for part in re.findall(r"\d+", torch.__version__)[:2])
BUILD = f"{torch.__version__} {torch.version.git_version}"
_PYBIND_TAGS = ("COMPILER_TYPE", "STDLIB", "BUILD_ABI")


def load_core(name: str, title: str, package_file: str) -> dict[str, Any]:
    """The functions and constants of the extension module `name`, which is compiled if the cache lacks it.

    A package named `core` holds the C++, takes these as its own, and describes them in `__init__.pyi`.
    """
    core = native.Core(
        name, f"{title} for torch {torch.__version__}", Path(package_file).parent, BUILD, _flags()
    )
    loader = importlib.machinery.ExtensionFileLoader(name, str(native.library_for(core)))
    spec = importlib.util.spec_from_loader(name, loader)
    assert spec
    module = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return {key: value for key, value in vars(module).items() if not key.startswith("_")}


def _flags() -> list[str]:
    home = Path(torch.__file__).parent
    return [
        "-std=c++20" if RELEASE >= (2, 10) else "-std=c++17",
        "-fvisibility=hidden",
        "-DAT_PER_OPERATOR_HEADERS",  # or some headers declare every operator, which takes long
        f"-DTORCH_RELEASE={RELEASE[0] * 100 + RELEASE[1]}",
        f"-DSAMEDEVICE_MAX_GPUS={MAX_GPUS}",
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch._C._GLIBCXX_USE_CXX11_ABI)}",
        # Older releases share pybind11's classes only with modules that carry the same tags.
        *(
            f'-DPYBIND11_{tag}="{value}"'
            for tag in _PYBIND_TAGS
            if (value := getattr(torch._C, f"_PYBIND11_{tag}", None))
        ),
        f"-I{home / 'include'}",
        f"-I{home / 'include/torch/csrc/api/include'}",
        f"-I{sysconfig.get_path('include')}",
        f"-L{home / 'lib'}",  # no run-time path: torch has loaded these already
        *("-lc10", "-ltorch_cpu", "-ltorch_python"),
    ]
