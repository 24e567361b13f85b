"""Reading the settings of CUDA's allocator, and refusing those that the installed torch refuses."""

import os
import re
from collections.abc import Callable
from typing import Any, NoReturn

from samedevice.pytorch import releases
from samedevice.pytorch.explanations import explained

_SHARED = releases.ALLOCATOR_SETTINGS_ARE_SHARED
_BACKENDS = ("native", "cudaMallocAsync")
_WHOLE_NUMBER = re.compile(r"[+-]?\d+")
_NUMBER = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|nan)", re.IGNORECASE)
_LARGE_SEGMENT_MB, _LARGEST_SMALL_SEGMENT_MB, _MOST_REGISTER_THREADS = 20, 10, 128


def in_environment() -> tuple[str, str] | None:
    """The variable that torch would read, and its value."""
    given = (name for name in releases.ALLOCATOR_VARIABLES if name in os.environ)
    return next(((name, os.environ[name]) for name in given), None)


def backend_in_environment() -> str:
    """The allocator that torch picks as it is imported."""
    _variable, text = in_environment() or ("", "")
    return "cudaMallocAsync" if re.search(r"\bbackend\s*:\s*cudaMallocAsync\b", text) else "native"


def read(text: str, backend: str, variable: str | None = None) -> dict[str, Any]:
    """The values by their options. `backend` is the one in use, and `variable` is where the text is from."""
    return _Reader(text, backend, variable).read()


class _Reader:
    def __init__(self, text: str, backend: str, variable: str | None) -> None:
        self._text, self._backend, self._variable = text, backend, variable
        self._tokens = re.findall(r"[,:\[\]]|[^,:\[\]]+", re.sub(r"\s" if _SHARED else " ", "", text))
        self._taken = 0
        self._option = ""
        self._values: dict[str, Any] = {}

    def read(self) -> dict[str, Any]:
        while self._peek():
            self._option = self._take()
            read_value = self._reader_of_option()
            self._pass_over(":")
            self._values[self._option] = read_value(self)
            if self._peek():
                self._pass_over(",")
        return self._values

    def _reader_of_option(self) -> Callable[["_Reader"], Any]:
        if self._option in _OPTIONS and self._option not in releases.LACKED_ALLOCATOR_OPTIONS:
            return _OPTIONS[self._option]
        if not releases.ALLOCATOR_OPTIONS_ARE_KNOWN:
            return _Reader.anything
        if not _SHARED:
            self._refuse(f"Unrecognized CachingAllocator option: {self._option}")
        where = "CUDA" if self._variable else "Accelerator"
        self._refuse(f"Unrecognized key '{self._option}' in {where} allocator config.")

    def _refuse(
        self, message: str, kind: type[Exception] = ValueError if _SHARED else RuntimeError
    ) -> NoReturn:
        source = f" in {self._variable}" if self._variable else ""
        raise kind(explained(message, f"CUDA's allocator refuses the settings {self._text!r}{source}"))

    def _peek(self) -> str:
        """The next token, which is empty at the end."""
        return self._tokens[self._taken] if self._taken < len(self._tokens) else ""

    def _take(self) -> str:
        if not (token := self._peek()):
            old_wording = f"Error, expecting {self._option} value"
            self._refuse("Index out of bounds in ConfigTokenizer" if _SHARED else old_wording, RuntimeError)
        self._taken += 1
        return token

    def _pass_over(self, separator: str) -> None:
        """Newer releases take any token for a separator."""
        if not _SHARED and self._peek() != separator:
            self._refuse(f"Error parsing CachingAllocator settings, expected {separator}")
        self._take()

    def _whole_number_in(self, token: str) -> int:
        """As C++ reads one: whatever follows the digits is ignored, and a negative number wraps around."""
        if not (digits := _WHOLE_NUMBER.match(token)):
            self._refuse("stoull" if _SHARED else "stoi")
        return int(digits[0]) % 2**64

    def _number(self) -> float:
        if not (digits := _NUMBER.match(self._take())):
            self._refuse("stod")
        return float(digits[0])

    def anything(self) -> None:
        if self._take() == "[":
            while self._take() != "]":
                pass

    def whole_number(self) -> int:
        return self._whole_number_in(self._take())

    def flag(self) -> bool:
        if not _SHARED and self._peek() not in ("True", "False"):
            self._refuse(f"Expected a single True/False argument for {self._option}")
        index, token = self._taken, self._take()
        if token not in ("True", "False"):
            self._refuse(f"Expected 'True' or 'False' at index {index} in ConfigTokenizer but got '{token}'")
        return token == "True"

    def backend(self) -> str:
        name = self._take()
        if name not in _BACKENDS:
            self._refuse("Unknown allocator backend, options are native and cudaMallocAsync")
        if name != self._backend:
            self._refuse(
                "Allocator backend parsed at runtime != allocator backend parsed at load time, "
                f"{name} != {self._backend}",
                RuntimeError,
            )
        return name

    def segment_size(self) -> int:
        size = self.whole_number()
        if size <= _LARGEST_SMALL_SEGMENT_MB:
            self._refuse(f"CachingAllocator option {self._option} must be > {_LARGEST_SMALL_SEGMENT_MB} MB")
        return size

    def size_above_a_segment(self) -> int:
        # The size of a segment counts wherever it is among the options.
        given = re.search(r"large_segment_size_mb:(\d+)", "".join(self._tokens))
        size, segment = self.whole_number(), int(given[1]) if given else _LARGE_SEGMENT_MB
        if size < segment or (size == segment and not _SHARED):
            relation = ">=" if _SHARED else ">"
            self._refuse(f"CachingAllocator option {self._option} too small, must be {relation} {segment}")
        return size

    def threshold(self) -> float:
        threshold = self._number()
        if not 0 < threshold < 1:
            old_wording = f"too {'big' if threshold > 0 else 'small'}, set it 0.0~1.0"
            self._refuse(
                f"garbage_collect_threshold {'is invalid, set it in (0.0, 1.0)' if _SHARED else old_wording}"
            )
        return threshold

    def fraction(self) -> float:
        fraction = self._number()
        if not 0 <= fraction <= 1:
            self._refuse("per_process_memory_fraction is invalid, set it in [0.0, 1.0]")
        return fraction

    def threads(self) -> int:
        threads = self.whole_number()
        got = f", got {threads}" if _SHARED else ""
        if threads.bit_count() != 1:
            self._refuse(f"Number of register threads has to be power of 2{got}")
        if threads > _MOST_REGISTER_THREADS:
            self._refuse(
                f"Number of register threads should be less than or equal to {_MOST_REGISTER_THREADS}{got}"
            )
        return threads

    def reserve_size(self) -> int:
        if not (size := self.whole_number()):
            self._refuse("Pinned reserve segment size has to be greater than 0")
        return size

    def divisions(self) -> None:
        """One power of two, or a list such as `[256:1,512:2,>:4]`."""
        first = self._take()
        if first != "[":
            if self._whole_number_in(first).bit_count() != 1:
                self._refuse("For roundups, the divisions has to be power of 2 ")
            return
        while (boundary := self._take()) != "]":
            self._pass_over(":")
            if self.whole_number().bit_count() > 1:
                self._refuse("For roundups, the divisions has to be power of 2 or 0 to disable roundup ")
            if boundary != ">" and self._whole_number_in(boundary).bit_count() != 1:
                self._refuse("For roundups, the intervals have to be power of 2 ")
            if self._peek() != "]":
                self._pass_over(",")


_FLAGS = """
    expandable_segments graph_capture_record_stream_reuse throw_on_cudamalloc_oom
    release_lock_on_cudamalloc release_lock_on_hipmalloc pinned_use_cuda_host_register
    pinned_use_hip_host_register pinned_use_background_threads pinned_free_catch_all"""

_OPTIONS: dict[str, Callable[[_Reader], Any]] = {
    **dict.fromkeys(_FLAGS.split(), _Reader.flag),
    "backend": _Reader.backend,
    "large_segment_size_mb": _Reader.segment_size,
    "max_split_size_mb": _Reader.size_above_a_segment,
    "max_non_split_rounding_mb": _Reader.size_above_a_segment,
    "garbage_collection_threshold": _Reader.threshold,
    "roundup_power2_divisions": _Reader.divisions,
    "per_process_memory_fraction": _Reader.fraction,
    "pinned_num_register_threads": _Reader.threads,
    "pinned_reserve_segment_size_mb": _Reader.reserve_size,
    "pinned_max_round_threshold_mb": _Reader.whole_number,
    "pinned_max_cached_size_mb": _Reader.whole_number,
}
