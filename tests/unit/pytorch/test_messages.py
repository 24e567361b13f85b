"""PyTorch's messages, old and new, and what each tells."""

import pytest

from samedevice.model.codes import Code
from samedevice.pytorch import messages
from samedevice.pytorch.explanations import explained

SAME = "Expected all tensors to be on the same device, but "

# A message, then the operator and the arguments that it names.
MISMATCHES = f"""
{SAME}got mat1 is on cpu, different from other tensors on cuda:0 (when checking argument in method wrapper_CUDA_addmm) => addmm; mat1 cpu; - cuda:0
{SAME}got out is on cuda:1, different from other tensors on cuda:0 (when checking argument in method wrapper_CUDA_out_take_out) => take; out cuda:1; - cuda:0
{SAME}found at least two devices, cpu and cuda:0! (when checking arugment for argument mat2 in method wrapper_mm) => mm; mat2 cuda:0; - cpu
{SAME}found at least two devices, cuda:0 and cpu! => -; - cuda:0; - cpu
Input type (torch.FloatTensor) and weight type (torch.cuda.FloatTensor) should be the same => -; input cpu; weight cuda
Input type (CUDAFloatType) and weight type (CPUFloatType) should be the same => -; input cuda; weight cpu
Input and hidden tensors are not at the same device, found input tensor at cuda:0 and hidden tensor at cpu => -; input cuda:0; hidden cpu
expected self and mask to be on the same device, but got mask on cpu and self on cuda:0 => -; mask cpu; self cuda:0
Expected query, key, and value to have the same device type, but got query.device: cuda:0 key.device: cuda:0 and value.device: cpu instead. => -; query cuda:0; value cpu
indices should be either on cpu or on the same device as the indexed tensor (cpu) => -; the indexed tensor cpu; indices cuda
Expected out tensor to have device cuda:0, but got cpu instead => -; out cpu; - cuda:0
multi_dot(): all tensors must be on the same device but tensor 0 is on cpu and tensor 1 on cuda:0 => multi_dot; tensor 0 cpu; tensor 1 cuda:0
quantile() q tensor must be on the same device as the input tensor => quantile; q -; input -
meshgrid expects all tensors to have the same device => -
Function MulBackward0 returned an invalid gradient at index 1 - expected device cpu but got cuda:0 => -; the gradient cuda:0; - cpu
module must have its parameters and buffers on device cuda:1 (device_ids[0]) but found one of them on device: cuda:0 => -; a parameter or buffer cuda:0; - cuda:1
Expected object of type torch.cuda.LongTensor but found type torch.LongTensor for argument #3 'index' => -; index cpu; - cuda
Expected object of type Variable[torch.FloatTensor] but found type Variable[torch.cuda.FloatTensor] for argument #1 'mat1' => -; mat1 cuda; - cpu
Expected object of backend CUDA but got backend CPU for sequence element 1 in sequence argument at position #1 'tensors' => -; tensors cpu; - cuda
expected type torch.cuda.FloatTensor but got torch.FloatTensor => -; - cpu; - cuda
expected backend CUDA and dtype Float but got backend CPU and dtype Float => -; - cpu; - cuda
expected device cuda:0 and dtype Float but got device cpu and dtype Long => -; - cpu; - cuda:0
Tensor for argument #2 'mat1' is on CPU, but expected it to be on GPU (while checking arguments for addmm) => addmm; mat1 cpu; - cuda
Expected tensor for argument #1 'input' to have the same device as tensor for argument #2 'weight'; but device 1 does not equal 0 (while checking arguments for cudnn_convolution) => cudnn_convolution; input cuda:1; weight cuda:0
binary_op(): expected both inputs to be on same device, but input a is on cuda:1 and input b is on cuda:0 => binary_op; input a cuda:1; input b cuda:0
All input tensors must be on the same device. Received cuda:0 and cpu => -; - cuda:0; - cpu
Input, output and indices must be on the current device => -
"""  # noqa: E501

OTHER_KINDS = """
can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() => numpy-conversion
can't convert CUDA tensor to numpy. Use Tensor.cpu() => numpy-conversion
Expected a 'cuda' device type for generator but found 'cpu' => generator-device
Cannot re-initialize CUDA in forked subprocess. To use CUDA with multiprocessing => cuda-in-fork
Attempting to deserialize object on CUDA device 2 but torch.cuda.device_count() is 1 => checkpoint-location
CUDA error: invalid device ordinal => missing-gpu
arguments are located on different GPUs at THCTensorMathBlas.cu:253 => wrong-gpu
legacy constructor expects device type: cpu but device type: cuda was passed => legacy-constructor
expected TensorOptions(dtype=float, device=cpu) (got TensorOptions(dtype=float, device=cuda:0)) => legacy-constructor
'lengths' argument should be a 1D CPU int64 tensor, but got 1D cuda:0 Long tensor => must-be-on-cpu
cannot pin 'torch.cuda.LongTensor' only dense CPU tensors can be pinned => must-be-on-cpu
cannot assign 'torch.cuda.FloatTensor' as parameter 'weight' => moved-parameter
"addmm_cuda" not implemented for 'Long' => unsupported-dtype
Could not run 'aten::histogram.bin_ct' with arguments from the 'CUDA' backend. => unsupported-operator
Both events must be completed before calculating elapsed time. => unfinished-event
Expected 'True' or 'False' at index 2 in ConfigTokenizer but got 'true' => allocator-setting
Unrecognized CachingAllocator option: max_split_size => allocator-setting
Tensors for P2P must be non-overlapping and dense => unsupported-collective
ProcessGroupGloo::allreduce_coalesced: unsupported device type cuda => must-be-on-cpu
CUDA driver initialization failed, you might not have a CUDA gpu. => perhaps cuda-in-fork
"dot" not implemented for 'Byte' => perhaps unsupported-dtype
can't optimize a non-leaf Tensor => perhaps moved-parameter
'Net' object has no attribute 'device' => perhaps missing-device-attribute
"""  # noqa: E501


def rows(table):
    return [line.split(" => ") for line in table.strip().split("\n")]


@pytest.mark.parametrize(("message", "expected"), rows(MISMATCHES))
def test_which_argument_was_where(message, expected):
    reading = messages.read(message)
    arguments = [f"{name or '-'} {device or '-'}" for name, device in reading.arguments]
    assert (reading.code, reading.certain) == ("device-mismatch", True)
    assert "; ".join([reading.operator or "-", *arguments]) == expected


@pytest.mark.parametrize(("message", "expected"), rows(OTHER_KINDS))
def test_messages_that_name_their_kind(message, expected):
    reading = messages.read(message)
    assert "perhaps " * (not reading.certain) + reading.code == expected
    assert isinstance(reading.code, Code)


@pytest.mark.parametrize(
    "message",
    [
        "Input type (torch.cuda.HalfTensor) and weight type (torch.cuda.FloatTensor) should be the same",
        "Input type (double) and bias type (float) should be the same",
        "Expected object of type torch.FloatTensor but found type torch.DoubleTensor for argument #2 'mat2'",
        "expected device cuda:0 and dtype Float but got device cuda:0 and dtype Long",
        "expected TensorOptions(dtype=float, device=cpu) (got TensorOptions(dtype=long, device=cpu))",
        "'lengths' argument should be a 1D CPU int64 tensor, but got 2D cpu Long tensor",
        "\"addmm_impl_cpu_\" not implemented for 'Half'",
        "Expected input to have 3 channels, but got 4",
        "mat1 and mat2 shapes cannot be multiplied (4x8 and 4x2)",
        "No space left on device",
    ],
)
def test_errors_of_dtype_or_shape_are_not_device_errors(message):
    assert messages.read(message) is None


def test_our_explanation_comes_before_pytorchs_words():
    words = "CUDAGuardImpl initialized with non-CUDA DeviceType: cpu"
    message = explained(words, "NCCL takes only GPU tensors")
    assert (messages.read(words).code, messages.read(message).code) == ("device-mismatch", "cpu-collective")
    assert message.startswith(f"{words}\n")
    assert messages.main_sentence(message) == "NCCL takes only GPU tensors"
