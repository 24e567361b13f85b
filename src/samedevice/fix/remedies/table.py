"""Which remedies are tried for a finding, and in what order."""

from collections.abc import Callable, Iterator

from samedevice.fix.located_bug import LocatedBug
from samedevice.fix.remedies import (
    callers,
    captured,
    checkpoints,
    creation,
    data_loading,
    exporting,
    generators,
    gpu_numbers,
    leaves,
    legacy,
    macs,
    misplaced,
    modes,
    moves,
    offloading,
    order,
    precision,
    properties,
    registration,
    replicas,
    to_cpu,
    unsupported,
    uses,
)
from samedevice.fix.workspace import Change
from samedevice.model.codes import Code
from samedevice.model.devices import Device
from samedevice.model.findings import Finding

Remedy = Callable[[LocatedBug], Iterator[Change]]

# For any stray that belongs on a GPU, after the remedies of its code.
FOR_ANY_STRAY: list[Remedy] = [
    moves.keep_result,
    exporting.export_from_cpu,
    properties.make_property,
    registration.register_container,
    registration.register_buffer,
    checkpoints.map_location,
    captured.trace_on_device,
    captured.key_cache_by_device,
    misplaced.move_assigned_data,
    creation.create_on_device,
    moves.move_module,
    moves.move_on_entry,
    exporting.export_beside_example,
    creation.move_after_creation,
    misplaced.drop_any_move,
    uses.move_at_use,
    uses.move_module_at_use,
]
FOR_CALLS_THAT_NEED_THE_CPU: list[Remedy] = [
    to_cpu.cpu_before_numpy,
    exporting.export_from_cpu,
    data_loading.keep_dataset_on_cpu,
    to_cpu.leave_on_cpu,
    to_cpu.bring_to_cpu,
    data_loading.stop_pinning,
]
# The codes that have a stray, each with the remedies to try before `FOR_ANY_STRAY`.
FIRST_FOR_STRAYS: dict[Code, list[Remedy]] = {
    Code.INPUT_NOT_MOVED: [
        callers.move_helpers_result,
        callers.move_with_siblings,
        moves.keep_result,
        exporting.export_from_cpu,
        moves.move_batch,
        creation.create_on_device,
        moves.move_on_entry,
    ],
    Code.MODEL_NOT_MOVED: [registration.register_container, moves.move_module],
    Code.DISCARDED_MOVE: [],
    Code.LEFT_BEHIND_ATTRIBUTE: [],
    Code.UNREGISTERED_MODULE: [registration.register_wrapped_module],
    Code.FACTORY_WITHOUT_DEVICE: [callers.pass_device, callers.ask_data_for_device],
    Code.STALE_DEVICE: [
        properties.make_property,
        callers.start_on_default_device,
        properties.follow_parameters,
        callers.use_device_of_data,
    ],
    Code.DEVICE_MISMATCH: [],
    Code.STALE_COPY: [
        properties.make_property,
        captured.key_cache_by_device,
        registration.register_buffer,
        captured.trace_on_device,
        order.create_after_move,
        moves.move_module,
    ],
    Code.CREATED_AFTER_MOVE: [creation.create_on_device, moves.move_module],
    Code.OPTIMIZER_STATE: [order.create_after_move, order.move_before_optimizer, order.move_optimizer_state],
    Code.CHECKPOINT_LOCATION: [checkpoints.map_location, checkpoints.move_loaded_module],
    Code.MOVED_TO_CPU: [
        callers.pass_device,
        misplaced.move_assigned_data,
        legacy.cast_in_place_of_type,
        misplaced.restore_module,
        misplaced.drop_nearby_move,
        moves.move_on_entry,
    ],
    Code.WRONG_GPU: [
        callers.pass_device,
        callers.ask_data_for_device,
        registration.register_buffer,
        checkpoints.map_location,
        misplaced.lead_device_ids,
        misplaced.follow_device_ids,
        misplaced.follow_the_data,
        uses.move_at_use,
    ],
    Code.MOVED_PARAMETER: [leaves.keep_leaf],
}
# The codes with no stray to move to a GPU, for which `FOR_ANY_STRAY` would only waste runs.
FOR_OTHER_CODES: dict[Code, list[Remedy]] = {
    Code.NUMPY_CONVERSION: FOR_CALLS_THAT_NEED_THE_CPU,
    Code.MUST_BE_ON_CPU: FOR_CALLS_THAT_NEED_THE_CPU,
    Code.CUDA_IN_FORK: [
        data_loading.keep_dataset_on_cpu,
        data_loading.load_in_main_process,
        data_loading.spawn_workers,
    ],
    Code.CPU_COLLECTIVE: [
        creation.create_on_device,
        creation.move_after_creation,
        misplaced.drop_nearby_move,
    ],
    Code.GENERATOR_DEVICE: [
        generators.draw_beside_generator,
        generators.remake_generator,
        generators.draw_then_move,
        generators.shuffle_with_generator,
    ],
    Code.MISSING_GPU: [checkpoints.map_location, gpu_numbers.use_present_gpu],
    Code.HARD_CODED_CUDA: [macs.use_any_gpu, macs.call_cuda_only_if_present],
    Code.FLOAT64_ON_MPS: [macs.use_float32],
    Code.UNSUPPORTED_DTYPE: [unsupported.compute_in_floats, unsupported.compute_on_cpu],
    Code.UNSUPPORTED_OPERATOR: [
        precision.leave_autocast,
        unsupported.compute_on_cpu,
        modes.differentiate_on_cpu,
    ],
    Code.NONDETERMINISTIC_OPERATOR: [modes.differentiate_on_cpu, unsupported.compute_on_cpu, modes.only_warn],
    Code.RNN_EVAL_BACKWARD: [modes.train_in_each_round, modes.run_without_cudnn],
    Code.RNN_DOUBLE_BACKWARD: [modes.run_without_cudnn],
    Code.RNN_STATE_LAYOUT: [modes.make_state_contiguous],
    Code.RESULT_LAYOUT: [unsupported.reshape_in_place_of_view],
    Code.NO_ATTENTION_KERNEL: [modes.allow_math_kernel],
    Code.UNEXPECTED_HALF: [precision.match_dtypes, precision.widen_operand, precision.leave_autocast],
    Code.CONSTANT_OVERFLOW: [precision.fit_constant],
    Code.HALF_OVERFLOW: [precision.widen_before_overflow],
    Code.HALF_WEIGHTS: [precision.train_in_float32],
    Code.REPLICA_PARAMETERS: [replicas.name_own_weight],
    Code.REPLICA_CLOSURE: [properties.bind_at_each_use],
    Code.GATHERED_SCALAR: [replicas.average_replicas],
    Code.WRAPPED_MODULE: [replicas.reach_through_wrapper],
    Code.OFFLOADED_WEIGHT: [offloading.bring_weight_in, offloading.leave_dispatched_model],
    Code.LEGACY_CONSTRUCTOR: [legacy.replace_legacy_constructor],
    Code.MISSING_DEVICE_ATTRIBUTE: [properties.define_device],
}
# These leave something on the wrong device as a rule, where the others that ask for a follow-up seldom do.
_SELDOM_ENOUGH = (data_loading.keep_dataset_on_cpu, misplaced.follow_device_ids, unsupported.compute_on_cpu)


def is_sure(remedy: Remedy, change: Change, finding: Finding) -> bool:
    """Whether a change is likely enough to pass the proof to be shown without one."""
    if finding.library_cause:  # of the edits to the user's code, only this is made for such a bug
        return remedy is exporting.export_from_cpu
    if finding.code is Code.STALE_DEVICE:  # it makes several strays, and `FOR_ANY_STRAY` would move one
        return remedy in FIRST_FOR_STRAYS[finding.code]
    return not (change.needs_follow_up and remedy in _SELDOM_ENOUGH)


def remedies_for(finding: Finding) -> list[Remedy]:
    """The remedies to try, each once. The list is empty for a code that `samedevice fix` does not cover."""
    if finding.code not in FIRST_FOR_STRAYS:
        return FOR_OTHER_CODES.get(finding.code, [])
    tensors = [argument for argument in finding.arguments if argument.dtype]
    if Device.of(finding.wanted_device).is_cpu and all(tensor.stray for tensor in tensors):
        return FOR_CALLS_THAT_NEED_THE_CPU
    return list(dict.fromkeys([*FIRST_FOR_STRAYS[finding.code], *FOR_ANY_STRAY]))
