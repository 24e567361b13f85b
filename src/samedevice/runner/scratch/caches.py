"""The caches of models and compilers. They stay shared, or each trial would download and compile anew.

Only folders that hold nothing but a cache are listed. `~/.cache` as a whole is not one: programs keep their
checkpoints there too.
"""

import contextlib
import os
import re
import tempfile
import time
from pathlib import Path

from samedevice.native import cache as our_cache

# Each of these variables names a cache, if it is set.
_VARIABLES = (
    "CCACHE_DIR",
    "CUDA_CACHE_PATH",
    "HF_HUB_CACHE",
    "HF_MODULES_CACHE",
    "HF_XET_CACHE",
    "HUGGINGFACE_HUB_CACHE",
    "NUMBA_CACHE_DIR",
    "SENTENCE_TRANSFORMERS_HOME",
    "TFHUB_CACHE_DIR",
    "TIKTOKEN_CACHE_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "TORCH_EXTENSIONS_DIR",
    "TRANSFORMERS_CACHE",
    "TRITON_CACHE_DIR",
)
_RESULT_VARIABLES = ("HF_ASSETS_CACHE", "HF_DATASETS_CACHE")

_ATTEMPTS_TO_HOLD = 5


def shared_folders(*, with_results: bool) -> list[Path]:
    """Their real paths, whether they exist yet or not.

    `with_results` includes those that keep what the program has computed, as `Dataset.map` does.
    """
    variables = [*_VARIABLES, *(_RESULT_VARIABLES if with_results else ())]
    kinds = ("hub", "modules", "xet", *(("datasets", "assets") if with_results else ()))
    home, temporary = Path(os.path.expanduser("~")), Path(tempfile.gettempdir())
    caches = _folder("XDG_CACHE_HOME", home / ".cache")
    hugging_face = _folder("HF_HOME", caches / "huggingface")
    keras = _folder("KERAS_HOME", home / ".keras")
    folders = [
        our_cache.folder(),
        *(hugging_face / name for name in kinds),
        _folder("TORCH_HOME", caches / "torch") / "hub",
        *(caches / name for name in ("torch_extensions", "clip", "whisper", "ccache")),
        *(keras / name for name in ("models", "datasets")),
        _folder("TRITON_HOME", home) / ".triton" / "cache",
        temporary / f"torchinductor_{_user_name()}",
        temporary / "data-gym-cache",  # tiktoken's
        *(Path(os.environ[name]).expanduser() for name in variables if os.environ.get(name)),
    ]
    # `TRANSFORMERS_CACHE=.` must not lay the whole project open.
    never_shared = [path.resolve() for path in (Path.cwd(), home, temporary)]
    real = dict.fromkeys(Path(os.path.realpath(folder)) for folder in folders)
    return [folder for folder in real if not any(path.is_relative_to(folder) for path in never_shared)]


def hold(folder: Path, stack: contextlib.ExitStack) -> bool:
    """Whether a cache's folder exists until `stack` closes, as it must to be shared.

    One that we make goes again if it is unused. A shared lock keeps another run from removing it meanwhile.
    """
    for _ in range(_ATTEMPTS_TO_HOLD):
        try:
            return _try_to_hold(folder, stack)
        except (FileExistsError, FileNotFoundError, BlockingIOError):  # another run is making or removing it
            time.sleep(0.002)
        except OSError:  # such as in a read-only home, or on a file system without locks
            break
    return os.path.isdir(folder)


def _try_to_hold(folder: Path, stack: contextlib.ExitStack) -> bool:
    import fcntl  # Windows lacks it, and gets a message before this is called

    is_new = not os.path.isdir(folder)
    if is_new and not hold(folder.parent, stack):
        return False
    if is_new:
        folder.mkdir(mode=0o700)
    descriptor = os.open(folder, os.O_RDONLY)

    @stack.callback
    def release() -> None:
        with contextlib.suppress(OSError):  # it is in use, or has been
            if is_new:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                folder.rmdir()
        os.close(descriptor)

    fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    if not os.path.samestat(os.fstat(descriptor), os.stat(folder)):
        raise FileNotFoundError(folder)
    return True


def _folder(variable: str, default: Path) -> Path:
    return Path(os.path.expanduser(os.environ.get(variable) or default))


def _user_name() -> str:
    """As Inductor spells it."""
    import getpass

    try:
        return re.sub(r'[\\/:*?"<>|]', "_", getpass.getuser())
    except (KeyError, OSError):  # a container's user may have no name
        return f"uid_{os.getuid()}"
