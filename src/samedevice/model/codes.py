"""The codes of findings and notes.

Each has a page, `pages/CODE.md`: a title, a summary, and then `##` sections. A code's text is released, as
users keep it in baselines, settings and comments.
"""

import functools
import re
from pathlib import Path

from samedevice.model.text_enum import TextEnum

_PAGES = Path(__file__).with_name("pages")

_TORCH, _TENSORFLOW, _ANY_FRAMEWORK = "torch", "tensorflow", None
_NOTE = True


class Code(TextEnum):
    """A kind of finding, or of note."""

    framework: str | None  # by its import name
    is_note: bool  # advice, and no bug

    def __new__(cls, text: str, framework: str | None = None, is_note: bool = False) -> "Code":
        code = str.__new__(cls, text)
        code._value_, code.framework, code.is_note = text, framework, is_note
        return code

    # Two devices met. `DEVICE_MISMATCH` is what remains when the reason is not known.
    DEVICE_MISMATCH = "device-mismatch", _TORCH
    BARE_DEVICE = "bare-device", _TORCH
    CHECKPOINT_LOCATION = "checkpoint-location", _TORCH
    CREATED_AFTER_MOVE = "created-after-move", _TORCH
    DISCARDED_MOVE = "discarded-move", _TORCH
    FACTORY_WITHOUT_DEVICE = "factory-without-device", _TORCH
    INPUT_NOT_MOVED = "input-not-moved", _TORCH
    LEFT_BEHIND_ATTRIBUTE = "left-behind-attribute", _TORCH
    MODEL_NOT_MOVED = "model-not-moved", _TORCH
    MOVED_TO_CPU = "moved-to-cpu", _TORCH
    OPTIMIZER_STATE = "optimizer-state", _TORCH
    REPLICA_CLOSURE = "replica-closure", _TORCH
    STALE_COPY = "stale-copy", _TORCH
    STALE_DEVICE = "stale-device", _TORCH
    UNREGISTERED_MODULE = "unregistered-module", _TORCH
    WRONG_GPU = "wrong-gpu", _TORCH

    # Other things that a GPU refuses.
    ALLOCATOR_SETTING = "allocator-setting", _TORCH
    CUDA_IN_FORK = "cuda-in-fork", _TORCH
    DEVICE_ASSERT = "device-assert", _TORCH
    GENERATOR_DEVICE = "generator-device", _TORCH
    INDEX_OUT_OF_RANGE = "index-out-of-range", _TORCH
    LEGACY_CONSTRUCTOR = "legacy-constructor", _TORCH
    MISSING_DEVICE_ATTRIBUTE = "missing-device-attribute", _TORCH
    MISSING_GPU = "missing-gpu", _TORCH
    MOVED_PARAMETER = "moved-parameter", _TORCH
    MUST_BE_ON_CPU = "must-be-on-cpu", _TORCH
    NO_ATTENTION_KERNEL = "no-attention-kernel", _TORCH
    NONDETERMINISTIC_OPERATOR = "nondeterministic-operator", _TORCH
    NUMPY_CONVERSION = "numpy-conversion", _TORCH
    OFFLOADED_WEIGHT = "offloaded-weight", _TORCH
    OUT_OF_MEMORY = "out-of-memory", _TORCH
    RESULT_LAYOUT = "result-layout", _TORCH
    RNN_DOUBLE_BACKWARD = "rnn-double-backward", _TORCH
    RNN_EVAL_BACKWARD = "rnn-eval-backward", _TORCH
    RNN_STATE_LAYOUT = "rnn-state-layout", _TORCH
    UNFINISHED_EVENT = "unfinished-event", _TORCH
    UNSUPPORTED_DTYPE = "unsupported-dtype", _TORCH
    UNSUPPORTED_OPERATOR = "unsupported-operator", _TORCH

    # What only some cards refuse.
    FLOAT64_ON_MPS = "float64-on-mps", _TORCH
    HARD_CODED_CUDA = "hard-coded-cuda", _TORCH
    MISSING_ARCHITECTURE = "missing-architecture", _TORCH
    UNSUPPORTED_CARD = "unsupported-card", _TORCH

    # Mixed precision.
    CONSTANT_OVERFLOW = "constant-overflow", _TORCH
    HALF_OVERFLOW = "half-overflow", _TORCH
    HALF_WEIGHTS = "half-weights", _TORCH
    SCALER_MISUSE = "scaler-misuse", _TORCH
    UNEXPECTED_HALF = "unexpected-half", _TORCH

    # `DataParallel`.
    GATHERED_SCALAR = "gathered-scalar", _TORCH
    REPLICA_PARAMETERS = "replica-parameters", _TORCH
    REPLICA_SPLIT = "replica-split", _TORCH
    WRAPPED_MODULE = "wrapped-module", _TORCH

    # CUDA graphs.
    GRAPH_CAPTURE = "graph-capture", _TORCH
    OVERWRITTEN_GRAPH_OUTPUT = "overwritten-graph-output", _TORCH

    # Several processes.
    CPU_COLLECTIVE = "cpu-collective", _TORCH
    DUPLICATE_GPU = "duplicate-gpu", _TORCH
    FORWARDED_GPU_TENSOR = "forwarded-gpu-tensor", _TORCH
    UNSUPPORTED_COLLECTIVE = "unsupported-collective", _TORCH

    # Mistakes that raise no error.
    KERNEL_OUT_OF_BOUNDS = "kernel-out-of-bounds", _TORCH
    READ_DURING_COPY = "read-during-copy", _TORCH
    STALE_GRAPH_INPUT = "stale-graph-input", _TORCH
    STALE_OPTIMIZER = "stale-optimizer", _TORCH
    WRITE_DURING_COPY = "write-during-copy", _TORCH

    TF_COLOCATION = "tf-colocation", _TENSORFLOW
    TF_CONFLICTING_DEVICES = "tf-conflicting-devices", _TENSORFLOW
    TF_CUDNN_MASK = "tf-cudnn-mask", _TENSORFLOW
    TF_LATE_CONFIGURATION = "tf-late-configuration", _TENSORFLOW
    TF_MEMORY_GROWTH = "tf-memory-growth", _TENSORFLOW
    TF_MISSING_GPU = "tf-missing-gpu", _TENSORFLOW
    TF_NO_GPU_KERNEL = "tf-no-gpu-kernel", _TENSORFLOW
    TF_NONDETERMINISTIC_OP = "tf-nondeterministic-op", _TENSORFLOW
    TF_OUT_OF_MEMORY = "tf-out-of-memory", _TENSORFLOW
    TF_RESOURCE_ON_OTHER_DEVICE = "tf-resource-on-other-device", _TENSORFLOW
    TF_UNCOPYABLE_TENSOR = "tf-uncopyable-tensor", _TENSORFLOW
    TF_UNSUPPORTED_ARGUMENT = "tf-unsupported-argument", _TENSORFLOW
    TF_XLA_UNSUPPORTED = "tf-xla-unsupported", _TENSORFLOW

    # Notes about the program.
    CARD_NEEDS_OTHER_BUILD = "card-needs-other-build", _TORCH, _NOTE
    CPU_ONLY_OPERATOR = "cpu-only-operator", _TORCH, _NOTE
    MEMORY_GROWTH = "memory-growth", _TORCH, _NOTE
    MODEL_ON_CPU = "model-on-cpu", _TORCH, _NOTE
    REPEATED_UPLOAD = "repeated-upload", _TORCH, _NOTE
    WAIT_IN_LOOP = "wait-in-loop", _TORCH, _NOTE
    TF_CPU_FALLBACK = "tf-cpu-fallback", _TENSORFLOW, _NOTE
    TF_INDEX_OUT_OF_RANGE = "tf-index-out-of-range", _TENSORFLOW, _NOTE

    # Notes about the run itself.
    ACCEPTED_FINDING = "accepted-finding", _ANY_FRAMEWORK, _NOTE
    BASELINE_OPTIONS = "baseline-options", _ANY_FRAMEWORK, _NOTE
    BASELINE_UPDATED = "baseline-updated", _ANY_FRAMEWORK, _NOTE
    DIAGNOSIS_FAILED = "diagnosis-failed", _ANY_FRAMEWORK, _NOTE
    NOT_CHECKED = "not-checked", _ANY_FRAMEWORK, _NOTE
    NOT_COVERED = "not-covered", _ANY_FRAMEWORK, _NOTE
    PLAIN_PATH = "plain-path", _ANY_FRAMEWORK, _NOTE
    REAL_GPUS = "real-gpus", _ANY_FRAMEWORK, _NOTE
    REPAIRED = "repaired", _ANY_FRAMEWORK, _NOTE
    SUPPLIED_LIBRARY = "supplied-library", _ANY_FRAMEWORK, _NOTE
    WRITE_REFUSED = "write-refused", _ANY_FRAMEWORK, _NOTE

    @property
    def page(self) -> str:
        return read_page(self)

    @property
    def summary(self) -> str:
        """The page's first paragraph, on one line."""
        return " ".join(self.page.split("\n\n")[1].split())

    @property
    def gist(self) -> str:
        """The summary's first sentence, without its full stop."""
        return self.summary.split(". ")[0].removesuffix(".")

    @property
    def advice(self) -> str:
        """The first paragraph of the page's remedy, on one line."""
        return " ".join(self.section("Remedy").split("\n\n")[0].split())

    def section(self, heading: str) -> str:
        """The text under one of the page's headings, or the empty string."""
        found = re.search(rf"^## {heading}\n(.*?)(?=^## |\Z)", self.page, re.MULTILINE | re.DOTALL)
        return found[1].strip() if found else ""


@functools.cache
def read_page(code: Code) -> str:
    return (_PAGES / f"{code}.md").read_text(encoding="utf-8")


def lookup(text: str) -> Code | None:
    """The code that a user wrote, if it is one."""
    return next((code for code in Code if code == text), None)
