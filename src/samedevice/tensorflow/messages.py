"""Reading TensorFlow's device errors, old wordings included. Imports no framework."""

import re
from dataclasses import dataclass, field

from samedevice.model.codes import Code

_MEMBER = re.compile(r"^ +(\S+) \((\w+)\) ?(.*)$", re.MULTILINE)
_SUPPORT = re.compile(r"^(\w+): ((?:[A-Z_]+ ?)*)$", re.MULTILINE)
_VARIABLE_OPERATORS = ("VarHandleOp", "VariableV2", "Variable", "_Arg")
_DTYPES = {"float": "float32", "double": "float64", "half": "float16"}


@dataclass
class Failure:
    code: str
    summary: str  # `{variable}` stands for the variable's name, which only a live run knows well
    why: str
    operator: str | None = None
    node: str | None = None
    device: str | None = None  # where the operator was to run
    variable: str | None = None
    variable_device: str | None = None
    variable_nodes: list[str] = field(default_factory=list)  # of a colocation group
    only_by_xla: bool = False  # not a GPU's doing, unless the GPU is why XLA was on

    def sentence(self, variable: str | None = None) -> str:
        name = variable or self.variable
        return self.summary.replace("{variable}", f"`{name}`" if name else "a variable")


def parse(text: str) -> Failure | None:
    readers = (_resource, _missing_gpu, _unplaced, _split_group, _xla, _copy, _memory, _other)
    return next(filter(None, (read(text) for read in readers)), None)


def short(device: str) -> str:
    """`GPU:0` for `/job:localhost/replica:0/task:0/device:GPU:0`."""
    found = re.search(r"[CG]PU(:\d+)?", device.upper())
    return found[0] if found else device


def _first(text: str, *patterns: str) -> str | None:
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


def _dtype(name: str | None) -> str | None:
    return name and _DTYPES.get(name.lower(), name.lower())


def _named(operator: str | None) -> str:
    return f"`{operator}`" if operator else "an operator"


def _resource(text: str) -> Failure | None:
    found = re.search(
        r"Trying to access resource (?:(\S+) )?(?:\(defined @ .*?\) )?"
        r"located in device (\S+) from device (\S+)",
        text,
    )
    if not found or "GPU" not in found[2] + found[3]:
        return None
    home, device = short(found[2]), short(found[3])
    return Failure(
        Code.TF_RESOURCE_ON_OTHER_DEVICE,
        f"{{variable}} is on {home}, but the code that uses it runs on {device}",
        "XLA compiles a whole function for one device, and cannot reach a variable on another",
        device=device,
        variable=found[1] and re.sub(r"/\d+$", "", found[1]),
        variable_device=home,
    )


def _missing_gpu(text: str) -> Failure | None:
    wanted = _first(
        text,
        r"was explicitly assigned to (\S+) but available devices",
        r"Unable to find any devices for spec (\S+)",
        r"specification '(\S+)' because no devices matching that specification",
        r"No matching devices found for '(\S+)'",
        r"(GPU:\d+) unknown device\.",
    )
    if listed := _first(text, r"'visible_device_list' listed an invalid (?:Device|GPU) id '(\d+)'"):
        wanted = f"GPU:{listed}"
    asked = _first(text, r"Could not satisfy device specification '(\S+)'", r"incompatible device '(\S+)'")
    available = _first(text, r"available devices (?:are )?\[(.*?)\]", r"available devices: (.*)")
    present = sorted({short(each) for each in (available or "").split(",") if "XLA_" not in each})
    if asked and available and not any(each.startswith(short(asked)) for each in present):
        wanted = asked
    if not wanted or not short(wanted).startswith("GPU"):
        return None
    others = f", only {', '.join(present)}" if available else ""
    return Failure(
        Code.TF_MISSING_GPU,
        f"the program asks for {short(wanted)}, and the machine has no such device{others}",
        "a device that is named outright must exist, unless soft placement may choose another",
        operator=_eager_operator(text),
        node=_node(text),
        device=short(wanted),
    )


def _unplaced(text: str) -> Failure | None:
    """An operator that must run on a GPU and has no kernel for one."""
    asked = _first(
        text,
        r"required incompatible device '(\S+)'",
        r"Could not satisfy (?:explicit )?device specification '(\S+?)'",
        r"No registered '\w+' OpKernel for '?(GPU)'? devices",
    )
    if not asked or not short(asked).startswith("GPU"):
        return None
    device, node, members = short(asked), _node(text), _MEMBER.findall(text)
    lacking = [name for name, devices in _SUPPORT.findall(text) if "GPU" not in devices.split()]
    culprits = [(name, kind) for name, kind, _ in members if kind in lacking]
    operator = _first(text, r"No registered '(\w+)' OpKernel", r"(?m)^Op: (\w+)") or _eager_operator(text)
    if culprits:
        node, operator = next((each for each in culprits if each[0] == node), culprits[0])
    elif lacking:
        operator = lacking[0]
    operator = operator or _first(text, r"(?:Node: |\}\} = )(?:\S+ = )?([A-Z]\w*)\[")
    variables = [name for name, kind, _ in members if kind in _VARIABLE_OPERATORS]
    if "colocated with a group" in text or "framework assigned device=" in text:
        summary = f"{_named(operator)} has no GPU kernel, but must run on {device}, where {{variable}} is"
        why = (
            "an operator that changes a variable runs on that variable's device, whatever soft placement says"
        )
        failure = Failure(Code.TF_COLOCATION, summary, why, variable_device=device)
    else:
        dtype = _first(text, r"(?:Node attrs:|\}\} = \w+\[|Node: \S+ = \w+\[).*?\b(?:T|dtype)=DT_(\w+)")
        for_dtype = f" for {_dtype(dtype)}" if dtype else ""
        summary = f"{_named(operator or node)} is pinned to {device}, but has no GPU kernel{for_dtype}"
        why = "soft placement is off, so TensorFlow may not run it on the CPU instead"
        failure = Failure(Code.TF_NO_GPU_KERNEL, summary, why)
    failure.operator, failure.node, failure.device, failure.variable_nodes = operator, node, device, variables
    return failure


def _split_group(text: str) -> Failure | None:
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
    first, second = sorted((short(found[1]), short(found[2])))
    return Failure(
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


def _xla(text: str) -> Failure | None:
    if operator := _first(
        text, r"unsupported operations? when trying to compile graph .*? on XLA_GPU_JIT: (\w+)"
    ):
        dtype = _dtype(_first(text, r"Requested Attributes:.*?\b(?:T|dtype)=DT_(\w+)"))
        if operator in ("_Arg", "_Retval"):
            return _uncopyable(dtype or "non-numeric")
        why = "XLA compiles a whole function or none of it, and has no kernel for this operator"
        summary = f"XLA cannot compile `{operator}` for the GPU"
        return Failure(
            Code.TF_XLA_UNSUPPORTED,
            summary,
            f"{why} on {dtype} tensors" if dtype else why,
            operator=operator,
            node=_node(text),
        )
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
    return Failure(Code.TF_XLA_UNSUPPORTED, summary, reason, node=_node(text), only_by_xla=True)


def _uncopyable(dtype: str) -> Failure:
    why = "only numbers can be in a GPU's memory, and a function that XLA compiles needs every input there"
    return Failure(Code.TF_UNCOPYABLE_TENSOR, f"a {dtype} tensor cannot be copied to or from the GPU", why)


def _copy(text: str) -> Failure | None:
    kind = _first(
        text,
        r"Can't copy Tensor with type (\w+) to device \S*GPU",
        r"GPU copy from non-DMA (\w+) tensor",
        r"non-DMA-copy attempted of tensor type: (\w+)",
        r"No unary (variant) device copy function found",
    )
    if kind:
        return _uncopyable(kind)
    found = re.search(
        r"conflicting devices: cannot compute (\w+) as input #(\d+) was expected to be on (\S+) "
        r"but is actually on (\S+)",
        text,
    )
    return found and Failure(
        Code.TF_CONFLICTING_DEVICES,
        f"`{found[1]}` runs on {short(found[3])}, but its input {found[2]} is on {short(found[4])}",
        "the device policy is `explicit`, so TensorFlow does not copy tensors by itself",
        operator=found[1],
        device=short(found[3]),
    )


def _memory(text: str) -> Failure | None:
    tensor = re.search(
        r"OOM when allocating tensor (?:with|of) shape ?(\[.*?\])(?: and type (\w+))?(.*)", text
    )
    size = _first(text, r"Out of memory while trying to allocate (\S+ bytes|\S+B)(?s:.*)\[Op:")
    if tensor and "CPU" not in tensor[3]:
        needed = " ".join(filter(None, ("a", _dtype(tensor[2]), "tensor of shape", tensor[1])))
    elif size or "Dst tensor is not initialized" in text:
        needed = size or "a tensor that was being copied to it"
    else:
        return None
    why = "every tensor that is still in use counts, and so do the activations kept for a gradient"
    summary = f"the GPU has no room for {needed}"
    return Failure(Code.TF_OUT_OF_MEMORY, summary, why, operator=_eager_operator(text), node=_node(text))


def _other(text: str) -> Failure | None:
    if "RNN mask that does not correspond to right-padded sequences" in text:
        summary = "a recurrent layer was given a sequence that is empty, or padded elsewhere than at its end"
        why = "on a GPU, Keras runs LSTM and GRU layers with cuDNN, which takes lengths and not masks"
        return Failure(Code.TF_CUDNN_MASK, summary, why, operator="Assert", node=_node(text))
    if re.search("(Physical|Visible|Virtual) devices cannot be modified after being initialized", text):
        why = "TensorFlow fixes its devices when it first needs one, even for a constant"
        return Failure(
            Code.TF_LATE_CONFIGURATION, "the GPUs are configured after TensorFlow has started", why
        )
    if "Memory growth cannot differ between GPU devices" in text:
        why = "TensorFlow has one such setting for all the GPUs that it can see"
        return Failure(Code.TF_MEMORY_GROWTH, "memory growth is set for only some of the GPUs", why)
    if "Cannot set memory growth on device when virtual devices configured" in text:
        why = "a logical device takes all of its memory at once"
        return Failure(Code.TF_MEMORY_GROWTH, "memory growth is set for a GPU that has logical devices", why)
    return None
