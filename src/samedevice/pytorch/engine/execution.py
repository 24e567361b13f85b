"""How an accepted call runs."""

from samedevice.pytorch import gpu, releases
from samedevice.pytorch.engine import core, dtype_groups
from samedevice.pytorch.engine.operator_call import OperatorCall, Verdict, gpu_number
from samedevice.pytorch.engine.stand_ins.invocation import Invocation
from samedevice.pytorch.engine.stand_ins.registry import ANY_GPU, checks

_ALL_RESULTS = 2**32 - 1

# Their CPU kernels only rearrange a tensor's description, whatever its device.
_DEVICE_BLIND = {
    *("view", "as_strided", "_reshape_alias", "unfold", "view_as_real", "view_as_complex"),
    *("is_set_to", "set", "resize", "is_pinned", "_pin_memory", "_nested_view_from_buffer"),
}

# About which kernel to use. CUDA's code calls these directly, with no check, even on fake tensors.
_QUESTIONS = {"_fused_sdp_choice", "_use_cudnn_ctc_loss", "_use_miopen_ctc_loss"}

# Their stand-ins call other operators on the GPU tensors.
_WHOLE_LAYERS = {"lstm", "gru", "rnn_tanh", "rnn_relu"}

# The host needs a value that the GPU computes: the result itself, or its size.
_WAITING = {
    *("_local_scalar_dense", "equal", "nonzero", "masked_select", "bincount"),
    *("_unique", "_unique2", "unique_dim", "unique_consecutive", "unique_dim_consecutive"),
    *("_linalg_svd", "_linalg_eigh", "linalg_eig", "_linalg_eigvals", "linalg_lstsq", "linalg_matrix_exp"),
    *("cholesky", "cholesky_solve", "cholesky_inverse", "_ctc_loss", "_ctc_loss_backward"),
    *("embedding_renorm", "_coalesce", "_validate_compressed_sparse_indices"),
}

# Results that CUDA leaves on the CPU too, by position.
_HOST_RESULTS = {
    **dict.fromkeys(
        ("_nested_tensor_size", "_nested_tensor_strides", "_nested_tensor_storage_offsets"), (0,)
    ),
    "_scaled_dot_product_efficient_attention": (2, 3),
}


def is_device_blind(call: OperatorCall) -> bool:
    if call.key == "QuantizedCUDA":
        return call.family == "set"
    return call.family in _QUESTIONS | _WHOLE_LAYERS or (call.is_dense and call.family in _DEVICE_BLIND)


def decomposes(call: OperatorCall) -> bool:
    """Whether CUDA would hand the call on to other operators, whose rules then apply."""
    if call.family == "_convolution":
        return not call.tensors[0].on_gpu  # the input decides which kernel is asked
    if call.family == "ldexp":
        return call.named("other")[0].dtype not in dtype_groups.INTEGERS
    return call.family.startswith("_foreach_") and call.spans_devices


def _is_masked_fill(call: OperatorCall) -> bool:
    """Whether the call is like `x[mask] = 0.0`, which needs no count of the mask."""
    masks = [index.on_gpu and index.dtype in dtype_groups.MASKS for index in call.named("indices")]
    scalar = any(value.cpu_scalar for value in call.named("values"))
    return masks == [True] and scalar and not call.options.get("accumulate")


def _waits(call: OperatorCall) -> bool:
    if call.family == "_index_put_impl" and _is_masked_fill(call):
        return False
    if call.family in ("index", "_index_put_impl"):  # for a mask's count, or to upload something
        return any(
            not tensor.on_gpu or (tensor.name == "indices" and tensor.dtype in dtype_groups.MASKS)
            for tensor in call.tensors
        )
    if call.family == "normal":
        return releases.NORMAL_WAITS_TO_CHECK and bool(call.named("std"))
    if call.family in ("masked_fill", "index_fill"):
        return any(value.on_gpu for value in call.named("value"))
    return call.family in _WAITING or call.family.startswith(("_to_sparse", "_nested_tensor_from_mask"))


@checks("repeat_interleave", "histc", keys=ANY_GPU)
def _wait_unless_told(call: Invocation) -> None:
    """The host waits for the result's size, or for the range of the bins, unless the program gives it."""
    is_told = call.min != call.max if "bins" in call.arguments else call.output_size is not None
    if not is_told:
        index = core.current_device()
        core.note_wait(index, core.current_stream(index), core.timeline_position(), core.FORCED_WAIT)


def verdict(call: OperatorCall, deciding: OperatorCall) -> Verdict:
    """How to run a call. `deciding` has the tensors that placement did not excuse, all on one device."""
    device = call.device or next((tensor.device for tensor in deciding.tensors), gpu.current())
    host_results = sum(1 << position for position in _HOST_RESULTS.get(call.family, ()))
    return Verdict(
        device=gpu_number(call.first_gpu if device.is_cpu else device),
        host_results=_ALL_RESULTS if device.is_cpu else host_results,
        bumps_versions=call.family.startswith("_foreach_"),
        waits=_waits(call),
        copies=call.family == "copy" and call.is_dense and call.spans_devices,
    )
