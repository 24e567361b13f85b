"""The operators whose results may be placeholders, and what the core must know of each."""

import re

import torch

from samedevice.pytorch.cuda import device_asserts
from samedevice.pytorch.engine.operator_call import family_of
from samedevice.pytorch.engine.stand_ins.invocation import overload
from samedevice.pytorch.quick import core

# Composites that do their work themselves, or through a library, and not through other operators.
_COMPOSITES = (
    *("copy_", "_convolution", "convolution_backward", "_linalg_check_errors"),
    *("_trilinear", "_euclidean_dist", "linalg_pinv.atol_rtol_tensor"),
)

# They change a tensor's description or hand out a part of it, and read no values.
_DESCRIPTIVE = re.compile(
    r"(set|resize|resize_as|as_strided|is_\w+|_?pin_memory|_fused_sdp_choice)$|_nested|_?sparse"
)

# Each trait, with a pattern for the families that have it.
_TRAITS = {
    # It does much work for each element, so it is not computed even from real inputs.
    core.PRODUCT: (
        r"(add|badd|_int_|_scaled_)?b?mm|(add)?mv|_addmm_activation|_?convolution\w*|_trilinear|_euclidean_dist"
        r"|\w*attention\w*|mkldnn_rnn\w*|_transformer_encoder_layer_fwd|_[cp]dist\w*|_?linalg_(?!vector_norm)\w+"
    ),
    # It does not read what its first argument held.
    core.OVERWRITES: r"copy|fill|zero|uniform|normal|random|exponential|cauchy|log_normal|geometric",
    core.CLEARS: r"zero|fill",
    core.COPIES: r"copy",
    # Programs rely on its result: that probabilities sum to one, or that indices are distinct.
    core.ACTED_ON: r"_softmax|sort|topk",
    # It only raises an error if its argument has certain values.
    core.ASSERTS: r"_assert_async|_linalg_check_errors",
}
_TAGS = {
    torch.Tag.pointwise: core.POINTWISE,
    torch.Tag.data_dependent_output: core.REVEALS,  # it gives the program a number
    torch.Tag.dynamic_output_shape: core.SIZED_BY_VALUES,
    torch.Tag.nondeterministic_seeded: core.DRAWS,  # it draws random numbers
}


def traits_by_name() -> dict[str, int]:
    """By names such as `add.Tensor`."""
    registered = torch._C._dispatch_get_registrations_for_dispatch_key
    composites = [name for name in _COMPOSITES if torch._C._dispatch_has_kernel(f"aten::{name}")]
    operators = {*registered("CPU"), *(f"aten::{name}" for name in composites)}
    factories = set(registered("BackendSelect"))
    return {
        operator.removeprefix("aten::"): _traits(operator)
        for operator in operators - factories
        if operator.startswith("aten::") and _computes(operator)
    }


def _computes(operator: str) -> bool:
    return not (_DESCRIPTIVE.match(family_of(operator)) or overload(operator).is_view)


def _traits(operator: str) -> int:
    family, function = family_of(operator), overload(operator)
    traits = sum(trait for trait, families in _TRAITS.items() if re.fullmatch(families, family))
    is_in_place = operator.partition(".")[0].endswith("_")
    if not is_in_place:
        traits &= ~(core.OVERWRITES | core.CLEARS | core.COPIES)
    if operator.endswith(".Tensor"):  # `fill_` with a value that must be read first
        traits &= ~core.CLEARS
    traits |= sum(trait for tag, trait in _TAGS.items() if tag in function.tags)
    # CUDA asserts that its indices are in range, which is checked whether or not it is computed.
    if device_asserts.has_bounds(family):
        traits |= core.INDEXES
    return traits
