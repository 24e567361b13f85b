"""How PyTorch words its device errors, in old versions and new, and what each wording tells."""

import functools
import re
import string
from dataclasses import dataclass
from typing import NamedTuple

from samedevice.model.codes import Code
from samedevice.model.devices import CPU, Device, numbered_gpu
from samedevice.pytorch import explanations

# In a pattern, $a and $b match the names of two arguments, and $A and $B their devices.
_DEVICE = (
    r"['\"]?(?:Variable\[)?(?:torch\.[\w.]*Tensor|(?:Sparse\w*?)?(?:CPU|CUDA|MPS)\w*"
    r"|(?:cpu|cuda|mps|xpu|xla|meta)(?::\d+)?)\b\]?['\"]?"
)
_PLACEHOLDERS = {name: rf"['`]?\b(?P<{name}>[\w.]{{1,60}})['`]?" for name in "ab"}
_PLACEHOLDERS |= {name: rf"(?P<{name}>{_DEVICE})" for name in "AB"}


@dataclass(frozen=True)
class _Wording:
    code: Code
    pattern: str
    a: str | None = None  # for a name or a device that the wording implies and does not give
    b: str | None = None
    A: str | None = None
    B: str | None = None
    # These are handed on to the `Reading`.
    certain: bool = True
    about_pinning: bool = False
    about_autocast: bool = False
    about_events: bool = False
    lacks_operator: bool = False
    also_without_gpu: bool = False
    before_replication: bool = False


# How torch and libraries say that they need a newer card, each with the capability that it means.
# None stands for the last one that the pattern's own words give.
_NEEDS_CAPABILITY = (
    (r"(?i:compute|CUDA) [Cc]apability (?:>= ?|of at least |< (?=8))\d[\d.]*(?: or \d[\d.]*)?", None),
    (r"compute capability \d[\d.]* or higher|requires \.target sm_\d+", None),
    (r"(?:requires|need|only supports?|only supported on(?: Nvidia)?) Ampere", (8, 0)),
    (
        r"bf16 is only supported on A100|Device does not support bfloat16|BF16 is not supported(?! on MPS)",
        (8, 0),
    ),
    (r"fp8e4nv (?:data type is )?not supported", (8, 9)),
)
_BUILT_WITHOUT_CUDA = (
    r"Torch not compiled with CUDA enabled|PyTorch was compiled without CUDA support"
    r"|'torch\._C' has no attribute '_cuda_|instantiate dummy base class (?:Stream|Event|CUDAGraph)"
    r"|doesn't have NCCL built in|without ATen_cuda library|CUDA driver version is insufficient"
)

_mismatch = functools.partial(_Wording, Code.DEVICE_MISMATCH)
_perhaps = functools.partial(_Wording, certain=False)
_NAME = r"(?:input tensor|[Ii]nput|tensor) \w\b|\w+"
_IS_ON = r"'?(?: tensor)?(?: is)? on (?:device )?"

# The first that matches decides.
_WORDINGS = (
    _Wording(Code.NUMPY_CONVERSION, r"can't convert $A (?:device type )?tensor to numpy"),
    _perhaps(Code.NUMPY_CONVERSION, r"Unsupported device in DLTensor"),
    _Wording(Code.OUT_OF_MEMORY, r"MPS backend out of memory"),
    _Wording(Code.OUT_OF_MEMORY, r"CUDA (?:error: )?out of memory|cuda runtime error \(2\) : out of memory"),
    _perhaps(Code.OUT_OF_MEMORY, r"CU(?:BLAS|DNN)_STATUS_ALLOC_FAILED"),
    _Wording(Code.MISSING_ARCHITECTURE, r"no kernel image is available for execution on the device"),
    _perhaps(Code.UNSUPPORTED_CARD, "|".join(pattern for pattern, _ in _NEEDS_CAPABILITY)),
    _Wording(Code.FLOAT64_ON_MPS, r"MPS framework doesn't support float64|convert ComplexDouble to the MPS"),
    _Wording(
        Code.UNSUPPORTED_OPERATOR, r"is not currently implemented for the MPS device", lacks_operator=True
    ),
    _Wording(
        Code.UNSUPPORTED_DTYPE,
        r"to the MPS backend but it does not have support|MPS (?:device )?(?:does not|doesn't|only) support"
        r"|for (?:complex|bool) is not supported (?:for|on) MPS|FP16 types is not supported on MPS"
        r"|Convolution is supported only for Floating types|MPS currently supports float32 only"
        r"|triangular\(\); Only float is supported|linalg_inv: not supported for complex"
        r"|Failed to create function state object|_mps only supports floating-point",
    ),
    _Wording(
        Code.UNSUPPORTED_OPERATOR,
        r"Adaptive pool MPS|MPS: Unsupported|is not supported on MPS|Could not run '\w+' from the 'mps",
    ),
    _mismatch(
        r"Placeholder storage has not been allocated on MPS|Passed CPU tensor to MPS op", A="cpu", B="mps"
    ),
    _mismatch(r"Tensor for argument $a is on $A but expected on $B"),
    _mismatch(r"$a\(device=$A\) and $b\(device=$B\) +must be on the same device"),
    _Wording(Code.DEVICE_ASSERT, r"device-side assert triggered"),
    _Wording(Code.DEVICE_ASSERT, r"block: \[[\d,]+\], thread: \[[\d,]+\] Assertion"),
    _Wording(Code.UNFINISHED_EVENT, r"Both events must be completed before calculating elapsed time"),
    _perhaps(Code.UNFINISHED_EVENT, r"CUDA error: device not ready"),
    _Wording(
        Code.ALLOCATOR_SETTING,
        r"CUDA's allocator (?:refuses|has not started)|in ConfigTokenizer|in \w+ allocator config"
        r"|CachingAllocator (?:option|settings)|Unknown allocator backend|Allocator backend parsed at runtime"
        r"|Expected a single True/False argument|garbage_collect_threshold (?:too|is invalid)"
        r"|For roundups, the",
    ),
    _Wording(
        Code.GRAPH_CAPTURE,
        r"operation not permitted (?:when stream is capturing|on an event last recorded in a capturing)"
        r"|previous error during capture|during CUDA graph capture|CUDA graph capture of step\(\)"
        r"|CUDA graphs must be captured on|without a preceding successful capture"
        r"|already owns a captured graph|Capture must end on the same stream",
    ),
    _Wording(Code.OVERWRITTEN_GRAPH_OUTPUT, r"tensor output of CUDAGraphs that has been overwritten"),
    _mismatch(r"A Triton kernel runs on the current GPU, $B, not on $A"),
    _mismatch(r"Pointer argument (?:\(at \d+\) )?cannot be accessed from Triton", A="cpu", B="cuda"),
    _Wording(Code.CUDA_IN_FORK, r"Cannot re-initialize CUDA in forked subprocess"),
    _perhaps(Code.CUDA_IN_FORK, r"(?:CUDA error:|cuda runtime error \(3\) :) initialization error"),
    _perhaps(Code.CUDA_IN_FORK, r"CUDA driver initialization failed"),
    _Wording(
        Code.GENERATOR_DEVICE,
        r"Expected a $B (?:device type for generator|generator device) but found $A",
        "generator",
    ),
    _Wording(Code.CHECKPOINT_LOCATION, r"Attempting to deserialize object on (?:a )?CUDA device"),
    _Wording(Code.MISSING_GPU, r"invalid device ordinal|Invalid device id|Invalid device argument"),
    _Wording(Code.MISSING_GPU, r"Device index value \d+ is out of index range"),
    _perhaps(Code.MISSING_GPU, rf"{_BUILT_WITHOUT_CUDA}|No CUDA GPUs are available|Found no NVIDIA driver"),
    _Wording(Code.WRONG_GPU, r"arguments are located on different GPUs"),
    _Wording(Code.WRONG_GPU, r"[Tt]ensor found on device $A but backend constrained to $B"),
    _Wording(Code.WRONG_GPU, r"collective on tensor not on device passed to init_process_group$$"),
    _Wording(
        Code.WRONG_GPU,
        r"Event device (?:index )?(?P<A>\d+) does not match recording stream's .*?(?P<B>\d+)",
        about_events=True,
    ),
    _Wording(Code.WRONG_GPU, r"Both events must be on one GPU, and are on $A and $B", about_events=True),
    _Wording(Code.WRONG_GPU, r"Expected list of tensors on the same device"),
    _Wording(
        Code.DUPLICATE_GPU,
        r"Duplicate GPU detected|Multiple Ranks are using the same GPU|inputs must be on unique devices",
    ),
    _Wording(
        Code.CPU_COLLECTIVE,
        r"Tensors must be CUDA and dense|No backend type associated with device type cpu"
        r"|NCCL takes only GPU tensors|elements have to be cuda dense Tensors"
        r"|ProcessGroupNCCL::\w+: invalid tensor type .*device=cpu",
        A="cpu",
        B="cuda",
    ),
    _Wording(
        Code.UNSUPPORTED_COLLECTIVE,
        r"Cannot use ReduceOp\.(?:\w+ with NCCL|AVG with boolean)|not supported for NCCL process group"
        r"|NCCL does not support|^(?:\[rank\d+\]: )?(?:\w+Error: )?Tensors must be contiguous$$"
        r"|Tensors (?:for P2P )?must be non-overlapping and dense|Tensors must have identical type"
        r"|Unconvertible NCCL type|(?:type|supported) for NCCL reduction|PreMulSum Data type must be"
        r"|ProcessGroupNCCL::\w+: (?:invalid|Incorrect|output|requires)|of _\w+_oop must have the same number"
        r"|tensor (?:size )?must be .*world.size|put tensor must (?:have|be) the same type as"
        r"|all inputs and outputs have to be contiguous|(?:NCCL|Gloo) passes this tensor through",
    ),
    _Wording(Code.MUST_BE_ON_CPU, r"Gloo cannot (?:send or receive|gather) a tensor on $A"),
    _Wording(Code.MUST_BE_ON_CPU, r"ProcessGroupGloo::\w+: unsupported device type $A"),
    _mismatch(
        r"ProcessGroupGloo::\w+: (?:input and output tensors must|tensors must all) have the same type"
    ),
    _mismatch(r"output tensor and input tensor must be on the same type of device"),
    _mismatch(r"ProcessGroupGloo::\w+: invalid tensor type .*?device=$B.*?, got .*?device=$A"),
    _Wording(Code.FORWARDED_GPU_TENSOR, r"Attempted to send CUDA tensor received from another process"),
    _Wording(Code.LEGACY_CONSTRUCTOR, r"legacy constructor (?:expects|for) device type"),
    _Wording(
        Code.LEGACY_CONSTRUCTOR, r"expected TensorOptions\(.*?device=$B.*?\(got TensorOptions\(.*?device=$A"
    ),
    _Wording(Code.LEGACY_CONSTRUCTOR, r"expected $B \(got $A\)"),
    _Wording(Code.MOVED_PARAMETER, r"cannot assign '(?P<A>torch\.(?:cuda|mps)\.\w+)' as parameter $a"),
    _perhaps(Code.MOVED_PARAMETER, r"can't optimize a non-leaf (?:Tensor|Variable)"),
    _perhaps(
        Code.MOVED_PARAMETER, r"only change requires_grad flags of leaf|\(graph leaves\) support the deepcopy"
    ),
    _perhaps(Code.MISSING_DEVICE_ATTRIBUTE, r"' object has no attribute 'device'"),
    _Wording(
        Code.MUST_BE_ON_CPU,
        r"$a argument should be a 1D CPU int64 tensor, but got \dD (?P<A>(?:cuda|mps):\d+)",
    ),
    _perhaps(Code.MUST_BE_ON_CPU, r"$a argument should be a 1D CPU int64 tensor$$"),
    _Wording(Code.MUST_BE_ON_CPU, r"expected $a to be on cpu, but it's on $A"),
    _Wording(
        Code.MUST_BE_ON_CPU,
        r"cannot pin '(?P<A>torch\.(?:cuda|mps)\.\w+|(?:CUDA|MPS)\w*)'",
        about_pinning=True,
    ),
    _Wording(Code.MUST_BE_ON_CPU, r"$a should (?:always be on CPU|not be CUDA tensors)", A="cuda"),
    _perhaps(Code.MUST_BE_ON_CPU, r"RNG state must be a torch\.ByteTensor"),
    _perhaps(Code.MUST_BE_ON_CPU, r"is only implemented on CPU tensors|only available on CPU"),
    _Wording(Code.OPTIMIZER_STATE, r"capturable=True, params and state_steps must be"),
    _perhaps(Code.OPTIMIZER_STATE, r"Tensors of the same index must be on the same device"),
    _Wording(
        Code.HALF_WEIGHTS,
        r"Attempting to unscale FP16 gradients|check_and_unscale_cuda\" not implemented for 'BFloat16'",
    ),
    _perhaps(Code.CONSTANT_OVERFLOW, r"cannot be converted to type (?:at|c10)::Half without overflow"),
    _Wording(Code.RNN_EVAL_BACKWARD, r"cudnn RNN backward can only be called in training mode"),
    _Wording(Code.RNN_DOUBLE_BACKWARD, r"derivative for '?_cudnn_rnn_backward'? is not implemented"),
    _Wording(Code.RNN_STATE_LAYOUT, r"rnn: [hc]x is not contiguous"),
    _Wording(Code.NO_ATTENTION_KERNEL, r"No available kernel\.\s+Aborting execution"),
    _Wording(Code.OFFLOADED_WEIGHT, r"can't move a model that has some modules offloaded"),
    _perhaps(Code.REPLICA_PARAMETERS, r"Caught StopIteration in replica"),
    _perhaps(Code.WRAPPED_MODULE, r"'DataParallel' object has no attribute"),
    # A kernel for the CPU alone, chosen because one of the arguments was there.
    _mismatch(r"Could not run '\S*(?:_for_cpu|slow_conv3d_forward)' with arguments from the 'CUDA' backend"),
    _Wording(
        Code.UNSUPPORTED_OPERATOR,
        r"Could not run '\S+' with arguments from the '\w*(?:CUDA|MPS)\w*' backend",
        lacks_operator=True,
    ),
    _Wording(
        Code.UNSUPPORTED_OPERATOR,
        r"is not supported on CUDA|is supported by cuBLASLt|Too much shared memory required"
        r"|too many \(> ?\d+\) dim|\(\*bias\): last dimension must be contiguous|invalid dtype for bias"
        r"|is not correctly aligned|cutlassF: no kernel found|Efficient attention cannot produce valid seed",
    ),
    _Wording(Code.UNSUPPORTED_OPERATOR, r"are unsafe to autocast", about_autocast=True),
    _Wording(
        Code.NONDETERMINISTIC_OPERATOR,
        r"(?i:cuda|gpu)\w*.{0,80} does not have a deterministic implementation",
    ),
    _Wording(Code.NONDETERMINISTIC_OPERATOR, r"is not deterministic because it uses CuBLAS"),
    _perhaps(Code.NONDETERMINISTIC_OPERATOR, r"does not have a deterministic implementation"),
    _Wording(Code.UNSUPPORTED_DTYPE, r"\"[^\"]*cuda[^\"]*\" not implemented for '[\w.]+'"),
    _Wording(
        Code.UNSUPPORTED_DTYPE, r"getCudnnDataType\w*\(\) not supported for|not supported on CUDA\w*Type for"
    ),
    _perhaps(
        Code.UNSUPPORTED_DTYPE,
        r"\"(?![^\"]*cpu)[^\"]+\" not implemented for '\w+'|HalfTensor is not supported",
    ),
    # The generated check of an operator's arguments, and that of elementwise operators.
    _mismatch(r"but got $a is on $A, different from other tensors on $B"),
    _mismatch(r"two devices, $B and $A! \(when checking \w+ for argument $a"),
    _mismatch(
        r"(?:two devices,|two different devices|same device\. (?:Received|Found:)|but got devices)"
        r" $A(?: and|,) $B"
    ),
    # Layers.
    _mismatch(r"Input type \($A\) and $b type \($B\) should be the same", "input"),
    _mismatch(r"not at the same device, found $a tensor at $A and $b tensor at $B"),
    _mismatch(
        r"parameters and buffers on device $B .*?found one of them on device: $A",
        "a parameter or buffer",
        before_replication=True,
    ),
    _mismatch(r"but got $a\.device: $A(?: key\.device: (?P=A) and)? $b\.device: $B"),
    _mismatch(
        r"indices should be either on cpu or on .*?indexed tensor \($A\)",
        "the indexed tensor",
        "indices",
        B="cuda",
    ),
    _mismatch(
        r"Attempted to set the storage of a tensor on device $A to a storage on different device $B",
        "self",
        "source",
    ),
    # Autograd.
    _mismatch(
        r"invalid gradient at index \d+ - expected (?:device |type (?:Tensor.*?device=)?)$B"
        r".*?but got (?:Tensor.*?device=)?$A",
        "the gradient",
    ),
    _mismatch(r"assign a gradient with device type $A to a tensor with device type $B", "the gradient"),
    _mismatch(r"gradient located on device with index '(?P<A>\d+)' .*? '(?P<B>\d+)'", "the gradient"),
    _mismatch(r"has changed the type of value \(was $B got $A\)", "the hook's result"),
    # Before version 1.8.
    _mismatch(
        r"Expected object of (?:device type|backend|type) $B "
        r"but (?:got|found) (?:device type|backend|type) $A(?: for .{0,60}?#\d+ $a)?"
    ),
    _mismatch(r"Tensor for (?:argument #\d+ )?$a is on $A, but expected (?:it|them) to be on GPU", B="cuda"),
    _mismatch(
        r"$a to have the same device as tensor for (?:argument #\d+ )?$b; "
        r"but device (?P<A>\d+) does not equal (?P<B>\d+)"
    ),
    _mismatch(r"Input, output and indices must be on the current device"),
    # Operators with a check of their own.
    _mismatch(
        r"[Ee]xpected (?:tensor for (?:argument #\d+ )?)?$a(?: tensor)? to have "
        r"(?:device )?$B(?: \w+)?, but got (?:tensor with )?$A"
    ),
    _mismatch(r"expected $a tensor to be on device $B but got $A"),
    _mismatch(
        r"expected (?:device|backend|type) $B(?: and dtype \w+)? "
        r"but (?:got|found) (?:device |backend )?$A(?: for $a)?"
    ),
    _mismatch(r"device type $B does not match device type of $a parameter \($A\)"),
    _mismatch(r"but got $a tensor device type $A and $b value tensor device type $B"),
    _mismatch(rf"same device.*?\b(?P<a>{_NAME}){_IS_ON}$A,? (?:and )?(?:the )?'?(?P<b>{_NAME}){_IS_ON}$B"),
    _mismatch(r"argument \d+: expected a CUDA device but found $A", B="cuda"),
    _mismatch(r"CPU Scalar support for $a argument is not supported", A="cpu", B="cuda"),
    _mismatch(r"too many CPU scalars|CUDAGuardImpl initialized with non-CUDA DeviceType", A="cpu", B="cuda"),
    _mismatch(r"$a must be a CUDA tensor", A="cpu", B="cuda", also_without_gpu=True),
    _mismatch(r"but found some tensors to not be on a GPU", A="cpu", B="cuda"),  # of bitsandbytes
    _mismatch(r"a kernel of bitsandbytes was given $a on $A(?: and $b on $B)?"),
    _mismatch(r"Expected $a\.(?:get_)?device\(\) == $b\.(?:get_)?device\(\) to be true"),
    _mismatch(r"$a tensor must be on the same device as the $b tensor"),
    _mismatch(r"(?:be on|to have) (?:the )?same (?:device|GPU)\b(?! and)|has changed the device of value"),
    _mismatch(r"but got device_ids .* and module parameters \{device\(type=$A\)\}", B="cuda"),
    _mismatch(r"input module must be on the same type of devices", A="cpu", B="cuda"),
    _mismatch(r"Encountered different devices in metric calculation"),
)

CODES = frozenset(wording.code for wording in _WORDINGS)  # those that a reading can have

_OPERATOR = re.compile(
    r"in method wrapper_(?:[A-Za-z]*(?:CUDA|CPU)_)?(?:Tensor_|float_|no_stats_)*(?:out_|_)?"
    r"(\w+?)(?:_(?:out|Tensor)(?:_\w+)?)?\b"
    r"|in call to (?:_th_|_thnn_)?(\w+)"
    r"|while checking arguments for ([\w.]+)"
    r"|(?:Could not run|The operator) '(\S+)'"
    r"|\"([^\"]+)\" not implemented"
    r"|Device Propagation for ([\w.]+)"
    r"|^([a-z][\w.]*)(?:\(\)[: ](?!not)|: [Ee]xpected|: input|: `)"
)


# Wide and cheap: most errors that a program catches and survives are told apart by this alone.
_MAY_CONCERN_DEVICES = (
    r"(?i)device|cuda|mps|cpu|gpu|not implemented for|not supported|autocast|RNG state|leaf|Both events"
)

# What code says when it has gone around the virtual GPU, and found no real one.
_REAL_CUDA = (
    r"Found no NVIDIA driver|driver version is insufficient|no CUDA-capable device"
    r"|cudaErrorInsufficientDriver"
    r"|NVIDIA driver on your system is too old|active drivers \(\[\]\)|DispatchStub: missing kernel"
    r"|lib(cuda|cudart|nvrtc|c10_cuda|torch_cuda|nvidia-ml)\.so\S*:? cannot (open|found)|without ATen_cuda"
    r"|not compiled with CUDA|[Nn]ot compiled with GPU support|CUDA_HOME environment variable is not set"
    r"|lib(cu(blas|dnn|fft|rand|solver|sparse|tensor)|nccl|nv[A-Za-z])\w*\.so\S*:? cannot open"
    r"|undefined symbol: (_ZNK?(3c10|2at)4cuda|_*cuda[A-Z])|CUDA_HOME does not exist|MissingCUDAException"
    r"|No such file or directory: '\S*nvcc'|CUDA driver library cannot be found|cuInit failed"
)


_MAX_MESSAGE, _MAX_LINE, _MAX_SENTENCE = 100_000, 1000, 300


class NamedArgument(NamedTuple):
    """An argument as far as a message describes it."""

    name: str | None
    device: Device | None


@dataclass(frozen=True)
class Reading:
    """What a message says. Where two devices met, the code is `DEVICE_MISMATCH`."""

    code: Code
    certain: bool = True  # false if a program that uses no GPU can give the same message
    operator: str | None = None
    arguments: tuple[NamedArgument, ...] = ()  # the one at fault comes first, where the wording tells
    about_pinning: bool = False  # a GPU tensor was to be pinned
    about_autocast: bool = False  # CUDA's autocast forbids the operator
    about_events: bool = False  # an event met a stream or an event of another GPU
    lacks_operator: bool = False  # the back end has no kernel at all, rather than none for these options
    also_without_gpu: bool = False  # a kernel that wants a GPU says this of CPU tensors, on any machine
    before_replication: bool = False  # DataParallel found its module elsewhere than on its first GPU
    in_torchscript: bool = False  # the error arose inside a scripted or traced function

    @property
    def devices(self) -> list[Device]:
        return [argument.device for argument in self.arguments if argument.device]


def read(message: str) -> Reading | None:
    """What an error's message tells about devices, or None if it is about something else."""
    in_torchscript = "TorchScript" in message
    for line in _explanations_first(message[:_MAX_MESSAGE]):
        if reading := _read_line(line[:_MAX_LINE], in_torchscript):
            return reading
    return None


def needed_capability(message: str) -> tuple[int, int] | None:
    """The compute capability that a message asks for. It may be written as 8.6, 86 or 8."""
    for pattern, capability in _NEEDS_CAPABILITY:
        if found := re.search(pattern, message[:_MAX_MESSAGE]):
            if capability:
                return capability
            major, minor = re.findall(r"(\d+)(?:\.(\d))?", found[0])[-1]
            return (int(major), int(minor or 0)) if minor or int(major) < 20 else divmod(int(major), 10)
    return None


def says_built_without_cuda(message: str) -> bool:
    return bool(re.search(_BUILT_WITHOUT_CUDA, message))


def waits_in_capture(message: str) -> bool:
    return "operation not permitted when stream is capturing" in message


def refuses_kernel_argument(message: str) -> bool:
    return "cannot be accessed from Triton" in message


def uncapturable_optimizer(message: str) -> str | None:
    """The class of an optimizer that was stepped during a capture."""
    found = re.search(r"graph capture of step\(\) for an instance of (\w+)", message)
    return found[1] if found else None


def _explanations_first(message: str) -> list[str]:
    lines = sorted(message.splitlines(), key=lambda line: not line.startswith(explanations.PREFIX))
    return [line.removeprefix(explanations.PREFIX) for line in lines]


def may_concern_devices(message: str) -> bool:
    """False for most messages that `read` would give nothing for, and much quicker."""
    return bool(re.search(_MAY_CONCERN_DEVICES, message))


def speaks_of_devices(message: str) -> bool:
    """Whether a message names devices at all, perhaps in a wording that `read` does not know."""
    return bool(re.search(r"(?i)device|cuda|\bmps\b|cpu|gpu", message))


def speaks_of_gpu(message: str) -> bool:
    return bool(re.search(r"(?i:cuda|\bmps\b)|MPS", message))


def names_half_precision(message: str) -> bool:
    """False for a message that has those words only where it prints a tensor."""
    return bool(re.search(r"Half|\bhalf\b|(?i:float16)", re.sub(r"dtype=torch\.\w+", "", message)))


def speaks_of_overflow(message: str) -> bool:
    return "overflow" in message


def speaks_of_non_finite(message: str) -> bool:
    return bool(re.search(r"(?i)\b(nans?|infs?|infinity|infinite|finite)\b", message))


def prints_tensor(message: str) -> bool:
    return "tensor(" in message


def speaks_of_offloading(message: str) -> bool:
    """Whether a message is about offloading, or about the `meta` device, where it leaves a weight."""
    return bool(re.search(r"(?i)\bmeta\b|offloaded", message))


def needs_one_number(message: str) -> bool:
    """Whether a message says that a tensor has more elements than one."""
    return bool(re.search(r"(?i)scalar|more than one value|one element|passed to Tensor.__format__", message))


def names_dtype_of_quantizer(message: str) -> bool:
    """For an error of bitsandbytes."""
    return bool(re.search(r"A must be float16|Unsupported gradient dtype|data type combination", message))


def names_block_size(message: str) -> bool:
    return "invalid blocksize" in message


def nondeterministic_kernel(message: str) -> str:
    return message.partition(" does not have a deterministic")[0].rpartition(": ")[2]


def allocator_variable(message: str) -> str | None:
    """The environment variable from which the allocator had the settings that it refuses."""
    found = re.search(r"refuses the settings .* in (\w+)$", message, re.MULTILINE)
    return found[1] if found else None


def asks_for_cublas_workspace(message: str) -> bool:
    return "CUBLAS_WORKSPACE_CONFIG" in message


def devices_in(message: str) -> list[Device]:
    """The CPU and the numbered GPUs that a message names, in its order."""
    return [Device.of(name) for name in re.findall(r"\b(?:cuda|mps):\d+|\bcpu\b", message)]


def needs_real_mps(message: str) -> bool:
    """Whether torch's C++ has gone around the dispatcher, to kernels that only a Mac's build has."""
    return bool(
        re.search(
            r"unexpected device type was provided mps|(DispatchStub: |INTERNAL ASSERT).*\b(?i:mps)", message
        )
    )


def needs_real_cuda(message: str) -> bool:
    return bool(re.search(_REAL_CUDA, message))


def quotes_traceback(message: str) -> bool:
    """Whether the error passes on another, as DataLoader and DataParallel do for their workers."""
    return "Traceback (most recent call last)" in message


def is_about_missing_gradient(message: str) -> bool:
    """Whether Python met a None where the program expected a value, as a moved leaf's `.grad` is."""
    return "'NoneType'" in message


def is_about_missing_parameters(message: str) -> bool:
    return "empty parameter list" in message


def node_with_invalid_gradient(message: str) -> str | None:
    """The name of the autograd node that the message blames."""
    found = re.search(r"Function (\w+) returned an invalid gradient", message)
    return found[1] if found else None


def main_sentence(message: str) -> str:
    """PyTorch's own sentence, without the advice and the tracebacks around it."""
    lines = [line for line in _explanations_first(message) if line.strip()] or [""]
    line = next(filter(read, lines), lines[0]).removeprefix("RuntimeError: ")
    return re.split(r"(?<=\w)[.!] ", line, maxsplit=1)[0].rstrip(".!")[:_MAX_SENTENCE]


def _read_line(line: str, in_torchscript: bool) -> Reading | None:
    for wording, pattern in _compiled():
        if found := pattern.search(line):
            return _reading(wording, found, in_torchscript)
    return None


def _reading(wording: _Wording, found: re.Match[str], in_torchscript: bool) -> Reading | None:
    said = found.groupdict()
    first = NamedArgument(said.get("a") or wording.a, _device(said.get("A") or wording.A))
    second = NamedArgument(said.get("b") or wording.b, _device(said.get("B") or wording.B))
    if first.device and first.device == second.device:  # many of the same wordings serve for dtypes
        return None
    operator = _OPERATOR.search(found.string)
    return Reading(
        code=wording.code,
        certain=wording.certain,
        operator=operator[operator.lastindex or 0] if operator else None,
        arguments=tuple(argument for argument in (first, second) if any(argument)),
        about_pinning=wording.about_pinning,
        about_autocast=wording.about_autocast,
        about_events=wording.about_events,
        lacks_operator=wording.lacks_operator,
        also_without_gpu=wording.also_without_gpu,
        before_replication=wording.before_replication,
        in_torchscript=in_torchscript,
    )


@functools.cache
def _compiled() -> list[tuple[_Wording, re.Pattern[str]]]:
    return [
        (wording, re.compile(string.Template(wording.pattern).substitute(_PLACEHOLDERS)))
        for wording in _WORDINGS
    ]


def _device(word: str | None) -> Device | None:
    """The device in a wording: `torch.cuda.FloatTensor` and `CUDAFloatType` are `cuda`; `1` is `cuda:1`."""
    if word is None:
        return None
    if found := re.search(r"(?:cpu|cuda|mps|xpu|xla|meta)(?::\d+)?", word.lower()):
        return Device.of(found[0])
    return numbered_gpu(int(word)) if word.isdecimal() else CPU
