"""The changes that may repair a finding, likeliest first.

A remedy yields its variants in order, and yields nothing where it does not apply.
"""

from collections.abc import Callable, Iterator

from samedevice.fix.remedies import creation, loading, misplaced, moves, operators, order, registration, uses
from samedevice.fix.scene import Scene
from samedevice.fix.workspace import Change, Workspace
from samedevice.model.codes import Code
from samedevice.model.findings import Finding

Remedy = Callable[[Scene], Iterator[Change]]

# For any stray, after the remedies of its code.
_GENERAL: list[Remedy] = [
    moves.keep_result,
    misplaced.export_from_cpu,
    registration.make_property,
    registration.register_container,
    registration.register_buffer,
    loading.map_location,
    order.trace_on_device,
    order.key_cache_by_device,
    misplaced.move_assigned_data,
    creation.create_on_device,
    moves.move_module,
    moves.move_on_entry,
    creation.move_after_creation,
    misplaced.drop_any_move,
    uses.move_at_use,
    uses.move_module_at_use,
]
_TO_CPU: list[Remedy] = [
    uses.cpu_before_numpy,
    misplaced.export_from_cpu,
    loading.keep_dataset_on_cpu,
    uses.leave_on_cpu,
    uses.bring_to_cpu,
    loading.stop_pinning,
]
_BY_CODE: dict[str, list[Remedy]] = {
    Code.INPUT_NOT_MOVED: [
        moves.keep_result,
        misplaced.export_from_cpu,
        moves.move_batch,
        creation.create_on_device,
        moves.move_on_entry,
    ],
    Code.MODEL_NOT_MOVED: [registration.register_container, moves.move_module],
    Code.DISCARDED_MOVE: [],
    Code.LEFT_BEHIND_ATTRIBUTE: [],
    Code.UNREGISTERED_MODULE: [],
    Code.FACTORY_WITHOUT_DEVICE: [],
    Code.DEVICE_MISMATCH: [],
    Code.STALE_COPY: [
        registration.make_property,
        order.key_cache_by_device,
        registration.register_buffer,
        order.trace_on_device,
        order.create_after_move,
        moves.move_module,
    ],
    Code.CREATED_AFTER_MOVE: [creation.create_on_device, moves.move_module],
    Code.OPTIMIZER_STATE: [order.create_after_move, order.move_before_optimizer, order.move_optimizer_state],
    Code.CHECKPOINT_LOCATION: [loading.map_location, moves.move_loaded_module],
    Code.MOVED_TO_CPU: [
        misplaced.move_assigned_data,
        operators.cast_in_place_of_type,
        misplaced.restore_module,
        misplaced.drop_nearby_move,
        moves.move_on_entry,
    ],
    Code.WRONG_GPU: [
        registration.register_buffer,
        loading.map_location,
        misplaced.follow_the_data,
        uses.move_at_use,
    ],
    Code.MOVED_PARAMETER: [registration.keep_leaf],
}
# Codes with no stray to move to a GPU: the general remedies would only waste runs.
_ONLY: dict[str, list[Remedy]] = {
    Code.NUMPY_CONVERSION: _TO_CPU,
    Code.MUST_BE_ON_CPU: _TO_CPU,
    Code.CUDA_IN_FORK: [loading.keep_dataset_on_cpu, loading.load_in_main_process],
    Code.CPU_COLLECTIVE: [
        creation.create_on_device,
        creation.move_after_creation,
        misplaced.drop_nearby_move,
    ],
    Code.GENERATOR_DEVICE: [creation.place_generator],
    Code.MISSING_GPU: [loading.map_location, operators.use_present_gpu],
    Code.UNSUPPORTED_DTYPE: [operators.compute_in_floats, operators.compute_on_cpu],
    Code.UNSUPPORTED_OPERATOR: [operators.compute_on_cpu],
    Code.LEGACY_CONSTRUCTOR: [operators.replace_legacy_constructor],
    Code.MISSING_DEVICE_ATTRIBUTE: [registration.define_device],
}
_VARIANT_COST = 1.5  # a remedy's next variant waits for the first variants of this many others


def _remedies(finding: Finding) -> list[Remedy]:
    if finding.code not in _BY_CODE:
        return _ONLY.get(finding.code, [])
    needs_cpu = finding.wanted_device == "cpu" and all(each.stray for each in finding.arguments)
    return _TO_CPU if needs_cpu else [*_BY_CODE[finding.code], *_GENERAL]


def covers(code: str) -> bool:
    return code in _BY_CODE or code in _ONLY


def candidates(finding: Finding, workspace: Workspace) -> Iterator[tuple[Change, Workspace]]:
    """Each distinct change, with the files as they would be after it."""
    scene = Scene(finding, workspace)
    variants = filter(
        None, ([c for c in remedy(scene) if c.splices] for remedy in dict.fromkeys(_remedies(finding)))
    )
    ranked = [
        (rank + _VARIANT_COST * n, each)
        for rank, changes in enumerate(variants)
        for n, each in enumerate(changes)
    ]
    seen = []
    for _, change in sorted(ranked, key=lambda each: each[0]):
        if (result := workspace.after(change)) and result.contents() not in seen:
            seen.append(result.contents())
            yield change, result
