"""How an accepted call runs."""

from samedevice.pytorch.rules.call import Call, Verdict

_ALL_RESULTS = 2**32 - 1

# Their CPU kernels only rearrange a tensor's description, whatever its device.
_DEVICE_BLIND = {
    *("view", "as_strided", "_reshape_alias", "unfold", "view_as_real", "view_as_complex"),
    *("is_set_to", "set", "resize"),
}

# The host needs a value that the GPU computes: the result itself, or its size.
_WAITING = {
    *("_local_scalar_dense", "equal", "nonzero", "masked_select", "bincount", "repeat_interleave"),
    *("_unique", "_unique2", "unique_dim", "unique_consecutive", "unique_dim_consecutive"),
}

# Results that CUDA leaves on the CPU too, by position.
_HOST_RESULTS = {
    **dict.fromkeys(
        ("_nested_tensor_size", "_nested_tensor_strides", "_nested_tensor_storage_offsets"), (0,)
    ),
    "_scaled_dot_product_efficient_attention": (2, 3),
}


def is_device_blind(call: Call) -> bool:
    return call.key == "CUDA" and call.family in _DEVICE_BLIND


def verdict(call: Call, deciding: Call) -> Verdict:
    """`deciding` holds the tensors that placement did not excuse, which are on one device."""
    device = call.device or next((tensor.device for tensor in deciding.tensors), "cuda")
    gpu = device if device != "cpu" else next((t.device for t in call.tensors if t.on_gpu), "cuda")
    masks = [tensor for tensor in call.named("indices") if tensor.on_gpu and tensor.dtype in ("Bool", "Byte")]
    host_results = sum(1 << position for position in _HOST_RESULTS.get(call.family, ()))
    return Verdict(
        device=int(gpu.partition(":")[2] or -1),
        host_results=_ALL_RESULTS if device == "cpu" else host_results,
        bumps_versions=call.family.startswith("_foreach_"),
        waits=call.family in _WAITING or bool(masks) or (call.family == "index" and deciding != call),
        copies=call.family == "copy" and call.key == "CUDA" and len({t.device for t in call.tensors}) > 1,
    )
