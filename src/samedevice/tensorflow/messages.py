"""Reading TensorFlow's device errors, in the wordings of old releases too. Imports no framework."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from samedevice.model.codes import Code
from samedevice.model.findings import Error, Finding, note
from samedevice.model.places import Place
from samedevice.tensorflow import dtypes

# An error about a colocation group lists its operators' devices, and then its members.
_OPERATOR_DEVICES = re.compile(r"^(\w+): ((?:[A-Z_]+ ?)*)$", re.MULTILINE)
_GROUP_MEMBER = re.compile(r"^ +(\S+) \((\w+)\) ?.*$", re.MULTILINE)
_VARIABLE_OPERATORS = ("VarHandleOp", "VariableV2", "Variable", "_Arg")
_CPU_BACKEND = re.compile(r"^.*(custom call.* (Host|CPU)|on the CPU backend).*", re.IGNORECASE | re.MULTILINE)

# Each wording's group says what lacks a deterministic kernel.
_NOT_DETERMINISTIC = (
    r"[Dd]eterministic GPU implementation of (.+?),? (?:is )?not (?:currently )?available",
    r"Determinism is not yet supported (?:in GPU implementation of|for) ([^.\n]+)",
    r"The GPU implementation of (\w+) that would have been executed is not deterministic",
    r"GPU ([^.\n]+?) do not yet have a deterministic (?:XLA )?implementation",
    r"HLO instruction (\S+) does not have a deterministic implementation",
)


class _UnsupportedArgument(NamedTuple):
    wording: str  # a pattern, whose groups fill in the summary
    summary: str
    why: str


_UNSUPPORTED_ARGUMENTS = (
    _UnsupportedArgument(
        r"Weights are not yet supported by the GPU implementation of Bincount",
        "the GPU's `bincount` takes no weights for a flat input",
        "`tf.math.unsorted_segment_sum(weights, values, size)` gives the same sums on any device",
    ),
    _UnsupportedArgument(
        r"ERROR bad_indices_policy is not supported on GPU",
        'the GPU\'s scatter does not take `bad_indices_policy="ERROR"`',
        "a GPU's kernel cannot report a bad index, so check the indices first, or scatter on the CPU",
    ),
    _UnsupportedArgument(
        r"cuDNN requires ((?:beta|bias) >= \S+|depth_radius in \[.*?\]), got: ([-+.\w]+)",
        "local response normalization on a GPU needs {0}, and was given {1}",
        "the GPU's kernel is cuDNN's, which takes a narrower range than the CPU's",
    ),
    _UnsupportedArgument(
        r"Depthwise max pooling is currently only implemented for CPU devices",
        "a GPU cannot pool across channels",
        "reshaping the channels into groups, and reducing each group, works on any device",
    ),
    _UnsupportedArgument(
        r"GPU CTCLossOp requires (\w+) to ?be (true|false)",
        "the GPU's CTC loss needs `{0}` to be {1}",
        "the GPU's kernel is cuDNN's, which has no such option",
    ),
    _UnsupportedArgument(
        r"The solver to support perturb_singular is not implemented on GPU",
        "the GPU's tridiagonal solver does not take `perturb_singular=True`",
        "only the CPU's solver has this option",
    ),
    _UnsupportedArgument(
        r"Cannot use GPU (?:for > 2\^31 entry inputs|when output\.shape\[1\] \* nnz\(a\) > 2\^31)",
        "this product of a sparse and a dense matrix is too large for the GPU's kernel",
        "each size, and the sparse entries times the result's columns, must be less than 2**31",
    ),
    # The CPU has these words too, for a negative number, so the text must also name the device.
    _UnsupportedArgument(
        r"__wrapped__(SparseSegment\w+WithNumSegments)_device_\S*GPU:\S* segment ids must be >= 0",
        "`{0}` needs at least one segment on a GPU",
        "the CPU's kernel also takes `num_segments=0`, as an empty batch may give",
    ),
    _UnsupportedArgument(
        r"It's invalid to set per_process_gpu_memory_fraction when virtual_devices is set",
        "a memory fraction is set beside logical devices",
        "each logical device has a memory limit of its own",
    ),
    _UnsupportedArgument(
        r"Not enough GPUs to create virtual devices|match the number of elements in the virtual_devices list",
        "the list of virtual devices does not have one entry for each GPU",
        "each entry says how to split one of the GPUs that the session can see",
    ),
)


@dataclass
class ParsedError:
    """What the text of a device error says. Devices are in their short form, such as `GPU:0`."""

    code: Code
    summary: str  # `{variable}` stands for the variable's name, which only a live run knows well
    why: str
    operator: str | None = None  # its type, such as `MatMul`
    node: str | None = None  # its name in a graph
    device: str | None = None  # where the operator was to run
    resource: str | None = None  # the name in a variable's handle, such as `kernel/27`
    variable_device: str | None = None
    variable_nodes: list[str] = field(default_factory=list)  # of a colocation group
    fails_without_gpu: bool = False  # XLA refuses it anywhere, so it counts only if a GPU is why XLA was on
    text: str = ""  # the whole message

    def sentence(self, variable: str | None = None) -> str:
        """The summary, with the variable called by this name or else by TensorFlow's."""
        name = variable or re.sub(r"/\d+$", "", self.resource or "")
        return self.summary.replace("{variable}", f"`{name}`" if name else "a variable")

    def as_finding(self, stack: list[Place], error: Error) -> Finding:
        """The finding, as far as the text can tell. It has no cause yet."""
        return Finding(
            self.code,
            self.sentence(),
            stack,
            error,
            operator=self.operator,
            wanted_device=self.device,
            remarks=[note(self.why)],
        )

    @property
    def ran_eagerly(self) -> bool:
        return f"[Op:{self.operator}]" in self.text

    @property
    def omits_graph_node(self) -> bool:
        """Whether a node of a `tf.function` asked for a missing device, and the text does not say which."""
        return "for spec" in self.text

    @property
    def is_replica(self) -> bool:
        """Whether the variable is one of the copies that a distribution strategy keeps."""
        return "/replica_" in (self.resource or "")

    def mentions_function(self, name: str) -> bool:
        """Whether the text names a graph of that `tf.function`, as in `__inference_step_27`."""
        return bool(re.search(rf"_{re.escape(name)}_\d", self.text))


class _GroupMember(NamedTuple):
    node: str
    operator: str


def parse(text: str) -> ParsedError | None:
    """What an error's text says, or None if it is not about devices."""
    for read in _READERS:
        if parsed := read(text):
            parsed.text = text
            return parsed
    return None


def cpu_backend_complaint(text: str) -> str | None:
    """The line in which XLA says that its CPU backend lacks something, if there is one."""
    found = _CPU_BACKEND.search(text)
    return found[0].strip() if found else None


def short_device(device: str) -> str:
    """`GPU:0` for `/job:localhost/replica:0/task:0/device:GPU:0`."""
    found = re.search(r"[CG]PU(:\d+)?", device.upper())
    return found[0] if found else device


def _first(text: str, *patterns: str) -> str | None:
    """The group of the first of these patterns that is found."""
    return next((found[1] for pattern in patterns if (found := re.search(pattern, text))), None)


def _node(text: str) -> str | None:
    return _first(
        text,
        r"Cannot assign a device (?:for operation|to node) '?([^\s':]+)",
        r"dst node is name='([^']+)'",
        r"\{\{node ([^}]+)\}\}",
        r"\[\[[Nn]ode:? ([^\s\]]+)",
    )


def _eager_operator(text: str) -> str | None:
    return _first(text, r"\[Op:([A-Z]\w*)\]")


def _dtype_after(text: str, start: str) -> str | None:
    """The operator's dtype, from the list of its attributes that follows the pattern `start`."""
    name = _first(text, rf"(?:{start}).*?\b(?:T|dtype)=DT_(\w+)")
    return dtypes.python_name(name) if name else None


def _named(operator: str | None) -> str:
    return f"`{operator}`" if operator else "an operator"


def _resource_elsewhere(text: str) -> ParsedError | None:
    found = re.search(
        r"Trying to access resource (?:(?P<resource>\S+) )?(?:\(defined @ .*?\) )?"
        r"located in device (?P<home>\S+) from device (?P<user>\S+)",
        text,
    )
    if not found or "GPU" not in found["home"] + found["user"]:
        return None
    home, device = short_device(found["home"]), short_device(found["user"])
    return ParsedError(
        Code.TF_RESOURCE_ON_OTHER_DEVICE,
        f"{{variable}} is on {home}, but the code that uses it runs on {device}",
        "XLA compiles a whole function for one device, and cannot reach a variable on another",
        device=device,
        resource=found["resource"],
        variable_device=home,
    )


def _missing_gpu(text: str) -> ParsedError | None:
    listed = _first(text, r"available devices (?:are )?\[(.*?)\]", r"available devices: (.*)")
    present = (
        sorted({short_device(name) for name in listed.split(",") if "XLA_" not in name}) if listed else []
    )
    wanted = short_device(_absent_device(text, present) or "")
    if not wanted.startswith("GPU"):
        return None
    others = f", only {', '.join(present)}" if present else ""
    return ParsedError(
        Code.TF_MISSING_GPU,
        f"the program asks for {wanted}, and the machine has no such device{others}",
        "a device that is named outright must exist, unless soft placement may choose another",
        operator=_eager_operator(text),
        node=_node(text),
        device=wanted,
    )


def _absent_device(text: str, present: list[str]) -> str | None:
    """The device that was asked for and does not exist. `present` are those that the text lists, if any."""
    # These two wordings are also used for a device that exists and lacks a kernel.
    asked = _first(text, r"Could not satisfy device specification '(\S+)'", r"incompatible device '(\S+)'")
    if asked and present and not any(device.startswith(short_device(asked)) for device in present):
        return asked
    if number := _first(text, r"'visible_device_list' listed an invalid (?:Device|GPU) id '(\d+)'"):
        return f"GPU:{number}"
    return _first(
        text,
        r"was explicitly assigned to (\S+) but available devices",
        r"Unable to find any devices for spec (\S+)",
        r"specification '(\S+)' because no devices matching that specification",
        r"No matching devices found for '(\S+)'",
        r"(GPU:\d+) unknown device\.",
    )


def _no_kernel(text: str) -> ParsedError | None:
    """An operator that a scope or its variables put on a GPU, and that has no kernel for one."""
    asked = _first(
        text,
        r"required incompatible device '(\S+)'",
        r"Could not satisfy (?:explicit )?device specification '(\S+?)'",
        r"No registered '\w+' OpKernel for '?(GPU)'? devices",
    )
    device = short_device(asked or "")
    if not device.startswith("GPU"):
        return None
    members = [_GroupMember(*found) for found in _GROUP_MEMBER.findall(text)]
    node, operator = _without_gpu_kernel(text, members)
    if "colocated with a group" in text or "framework assigned device=" in text:
        parsed = ParsedError(
            Code.TF_COLOCATION,
            f"{_named(operator)} has no GPU kernel, but must run on {device}, where {{variable}} is",
            "an operator that changes a variable runs on that variable's device, "
            "whatever soft placement says",
            variable_device=device,
        )
    else:
        dtype = _dtype_after(text, r"Node attrs:|\}\} = \w+\[|Node: \S+ = \w+\[")
        for_dtype = f" for {dtype}" if dtype else ""
        parsed = ParsedError(
            Code.TF_NO_GPU_KERNEL,
            f"{_named(operator or node)} is pinned to {device}, but has no GPU kernel{for_dtype}",
            "soft placement is off, so TensorFlow may not run it on the CPU instead",
        )
    parsed.operator, parsed.node, parsed.device = operator, node, device
    parsed.variable_nodes = [member.node for member in members if member.operator in _VARIABLE_OPERATORS]
    return parsed


def _without_gpu_kernel(text: str, members: list[_GroupMember]) -> tuple[str | None, str | None]:
    """The node and the operator that lack a GPU kernel. The node that failed may only share their group."""
    failed_node = _node(text)
    cpu_only = [
        operator for operator, devices in _OPERATOR_DEVICES.findall(text) if "GPU" not in devices.split()
    ]
    if culprits := [member for member in members if member.operator in cpu_only]:
        return next((member for member in culprits if member.node == failed_node), culprits[0])
    if cpu_only:
        return failed_node, cpu_only[0]
    return failed_node, (
        _first(text, r"No registered '(\w+)' OpKernel", r"(?m)^Op: (\w+)")
        or _eager_operator(text)
        or _first(text, r"(?:Node: |\}\} = )(?:\S+ = )?([A-Z]\w*)\[")
    )


def _split_group(text: str) -> ParsedError | None:
    """Things that must share a device and were given two."""
    found = re.search(
        r"(?:resource and reference inputs; devices|incompatible (?:assigned|resource) devices:"
        r"|Cannot merge devices with incompatible \w+:) '?(\S+?)'? (?:and|vs) '?([^\s']+)",
        text,
    )
    if not found or "GPU" not in (found[1] + found[2]).upper():
        return None
    node = _node(text)
    operator = _first(text, r"dst node is name='[^']+' \(op='(\w+)'\)")
    first, second = sorted(map(short_device, found.groups()))
    return ParsedError(
        Code.TF_COLOCATION,
        f"{_named(operator or node)} needs its variables and resources on one device, "
        f"but they are on {first} and {second}",
        "an operator runs where its resources are; datasets, tables and int32 variables are on the CPU, "
        "while other variables go to the GPU when there is one",
        operator=operator,
        node=node,
        device=second,
        variable_device=first,
    )


def _nondeterministic(text: str) -> ParsedError | None:
    what = _first(text, *_NOT_DETERMINISTIC)
    if not what:
        return None
    subject = what if " " in what else _named(what)
    return ParsedError(
        Code.TF_NONDETERMINISTIC_OP,
        f"determinism is on, and the GPU has no deterministic kernel for {subject}",
        "its threads would add numbers up in any order, so TensorFlow refuses to run it",
        operator=_eager_operator(text),
        node=_node(text),
    )


def _unsupported_argument(text: str) -> ParsedError | None:
    for argument in _UNSUPPORTED_ARGUMENTS:
        if found := re.search(argument.wording, text):
            return ParsedError(
                Code.TF_UNSUPPORTED_ARGUMENT,
                argument.summary.format(*found.groups()),
                argument.why,
                operator=_eager_operator(text),
                node=_node(text),
            )
    return None


def _xla_lacks_operator(text: str) -> ParsedError | None:
    operator = _first(text, r"unsupported operations? when trying to compile graph .*? on XLA_GPU_JIT: (\w+)")
    if not operator:
        return None
    dtype = _dtype_after(text, "Requested Attributes:")
    if operator in ("_Arg", "_Retval"):  # the function's own inputs and outputs
        return _uncopyable(dtype or "non-numeric")
    why = "XLA compiles a whole function or none of it, and has no kernel for this operator"
    return ParsedError(
        Code.TF_XLA_UNSUPPORTED,
        f"XLA cannot compile `{operator}` for the GPU",
        f"{why} on {dtype} tensors" if dtype else why,
        operator=operator,
        node=_node(text),
    )


def _xla_refuses_function(text: str) -> ParsedError | None:
    reason = _first(
        text,
        r"(Input \d+ to node `[^`]+` with op \w+ must be a compile-time constant)",
        r"(XLA compilation requires [^.\n]+)",
        r"(Support for TensorList crossing the XLA/TF boundary is not implemented)",
        r"(Unsupported type in DataTypeToPrimitiveType: '?\w+'?)",
    )
    if not reason and "tf2xla conversion failed" in text:
        reason = _first(text, r"(?mi)^(.*(?:not (?:yet )?|un)(?:supported|implemented).*)$")
    if not reason:
        return None
    summary = "XLA cannot compile this function"
    return ParsedError(Code.TF_XLA_UNSUPPORTED, summary, reason, node=_node(text), fails_without_gpu=True)


def _uncopyable(dtype: str) -> ParsedError:
    return ParsedError(
        Code.TF_UNCOPYABLE_TENSOR,
        f"a {dtype} tensor cannot be copied to or from the GPU",
        "only numbers can be in a GPU's memory, and a function that XLA compiles needs every input there",
    )


def _failed_copy(text: str) -> ParsedError | None:
    dtype = _first(
        text,
        r"Can't copy Tensor with type (\w+) to device \S*GPU",
        r"GPU copy from non-DMA (\w+) tensor",
        r"non-DMA-copy attempted of tensor type: (\w+)",
        r"No unary (variant) device copy function found",
    )
    return _uncopyable(dtype) if dtype else None


def _forbidden_copy(text: str) -> ParsedError | None:
    found = re.search(
        r"conflicting devices: cannot compute (?P<operator>\w+) as input #(?P<input>\d+) "
        r"was expected to be on (?P<wanted>\S+) but is actually on (?P<actual>\S+)",
        text,
    )
    if not found:
        return None
    wanted, actual = short_device(found["wanted"]), short_device(found["actual"])
    return ParsedError(
        Code.TF_CONFLICTING_DEVICES,
        f"`{found['operator']}` runs on {wanted}, but its input {found['input']} is on {actual}",
        "the device policy is `explicit`, so TensorFlow does not copy tensors by itself",
        operator=found["operator"],
        device=wanted,
    )


def _out_of_memory(text: str) -> ParsedError | None:
    needed = _what_did_not_fit(text)
    if not needed:
        return None
    return ParsedError(
        Code.TF_OUT_OF_MEMORY,
        f"the GPU has no room for {needed}",
        "every tensor that is still in use counts, and so do the activations kept for a gradient",
        operator=_eager_operator(text),
        node=_node(text),
    )


def _what_did_not_fit(text: str) -> str | None:
    tensor = re.search(
        r"OOM when allocating tensor (?:with|of) shape ?(?P<shape>\[.*?\])"
        r"(?: and type (?P<dtype>\w+))?(?P<where>.*)",
        text,
    )
    if tensor and "CPU" not in tensor["where"]:
        kind = f"{dtypes.python_name(tensor['dtype'])} tensor" if tensor["dtype"] else "tensor"
        return f"a {kind} of shape {tensor['shape']}"
    if size := _first(text, r"Out of memory while trying to allocate (\S+ bytes|\S+B)(?s:.*)\[Op:"):
        return size
    return "a tensor that was being copied to it" if "Dst tensor is not initialized" in text else None


def _cudnn_mask(text: str) -> ParsedError | None:
    if "RNN mask that does not correspond to right-padded sequences" not in text:
        return None
    return ParsedError(
        Code.TF_CUDNN_MASK,
        "a recurrent layer was given a sequence that is empty, or padded elsewhere than at its end",
        "on a GPU, Keras runs LSTM and GRU layers with cuDNN, which takes lengths and not masks",
        operator="Assert",
        node=_node(text),
    )


def _wrong_configuration(text: str) -> ParsedError | None:
    if re.search("(Physical|Visible|Virtual) devices cannot be modified after being initialized", text):
        return ParsedError(
            Code.TF_LATE_CONFIGURATION,
            "the GPUs are configured after TensorFlow has started",
            "TensorFlow fixes its devices when it first needs one, even for a constant",
        )
    if device := _first(text, r"TensorFlow device \((GPU:\d+)\) is being mapped to multiple"):
        return ParsedError(
            Code.TF_LATE_CONFIGURATION,
            f"this configuration makes {device} another card than an earlier one did",
            "the first session, or the first tensor, numbers the GPUs for the whole process",
        )
    if "Memory growth cannot differ between GPU devices" in text:
        return ParsedError(
            Code.TF_MEMORY_GROWTH,
            "memory growth is set for only some of the GPUs",
            "TensorFlow has one such setting for all the GPUs that it can see",
        )
    if "Cannot set memory growth on device when virtual devices configured" in text:
        return ParsedError(
            Code.TF_MEMORY_GROWTH,
            "memory growth is set for a GPU that has logical devices",
            "a logical device takes all of its memory at once",
        )
    return None


# In this order, since some wordings overlap: a missing GPU is also one that has no kernel.
_READERS = (
    _resource_elsewhere,
    _missing_gpu,
    _no_kernel,
    _split_group,
    _nondeterministic,
    _unsupported_argument,
    _xla_lacks_operator,
    _xla_refuses_function,
    _failed_copy,
    _forbidden_copy,
    _out_of_memory,
    _cudnn_mask,
    _wrong_configuration,
)
