"""The changes that may repair a finding, likeliest first.

A remedy yields its variants in order, and yields nothing where it does not apply.
"""

from collections.abc import Callable, Iterator

from samedevice.fix.remedies import creation, loading, misplaced, moves, operators, order, registration, uses
from samedevice.fix.scene import Scene
from samedevice.fix.workspace import Change, Workspace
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
    "input-not-moved": [
        moves.keep_result,
        misplaced.export_from_cpu,
        moves.move_batch,
        creation.create_on_device,
        moves.move_on_entry,
    ],
    "model-not-moved": [registration.register_container, moves.move_module],
    "discarded-move": [],
    "left-behind-attribute": [],
    "unregistered-module": [],
    "factory-without-device": [],
    "device-mismatch": [],
    "stale-copy": [
        registration.make_property,
        order.key_cache_by_device,
        registration.register_buffer,
        order.trace_on_device,
        order.create_after_move,
        moves.move_module,
    ],
    "created-after-move": [creation.create_on_device, moves.move_module],
    "optimizer-state": [order.create_after_move, order.move_before_optimizer, order.move_optimizer_state],
    "checkpoint-location": [loading.map_location, moves.move_loaded_module],
    "moved-to-cpu": [
        misplaced.move_assigned_data,
        operators.cast_in_place_of_type,
        misplaced.restore_module,
        misplaced.drop_nearby_move,
        moves.move_on_entry,
    ],
    "wrong-gpu": [
        registration.register_buffer,
        loading.map_location,
        misplaced.follow_the_data,
        uses.move_at_use,
    ],
    "moved-parameter": [registration.keep_leaf],
}
# Codes with no stray to move to a GPU: the general remedies would only waste runs.
_ONLY: dict[str, list[Remedy]] = {
    "numpy-conversion": _TO_CPU,
    "must-be-on-cpu": _TO_CPU,
    "cuda-in-fork": [loading.keep_dataset_on_cpu, loading.load_in_main_process],
    "cpu-collective": [creation.create_on_device, creation.move_after_creation, misplaced.drop_nearby_move],
    "generator-device": [creation.place_generator],
    "missing-gpu": [loading.map_location, operators.use_present_gpu],
    "unsupported-dtype": [operators.compute_in_floats, operators.compute_on_cpu],
    "unsupported-operator": [operators.compute_on_cpu],
    "legacy-constructor": [operators.replace_legacy_constructor],
    "missing-device-attribute": [registration.define_device],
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
