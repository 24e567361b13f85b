"""The changes that may repair a finding, likeliest first.

A remedy yields its variants in order, and yields nothing where it does not apply.
"""

from collections.abc import Callable, Iterator

from samedevice.findings.model import Finding
from samedevice.source.repair.remedies import creation, loading, moves, operators, order, registration, uses
from samedevice.source.repair.scene import Scene
from samedevice.source.repair.workspace import Change, Workspace

Remedy = Callable[[Scene], Iterator[Change]]

# For any stray, after the remedies of its code.
_GENERAL: list[Remedy] = [
    moves.keep_result,
    registration.register_container,
    registration.register_buffer,
    loading.map_location,
    order.trace_on_device,
    moves.move_assigned_data,
    creation.create_on_device,
    moves.move_module,
    moves.move_on_entry,
    creation.move_after_creation,
    moves.export_from_cpu,
    uses.move_at_use,
]
_BY_CODE: dict[str, list[Remedy]] = {
    "input-not-moved": [moves.keep_result, moves.move_batch, creation.create_on_device, moves.move_on_entry],
    "model-not-moved": [registration.register_container, moves.move_module],
    "discarded-move": [moves.keep_result],
    "left-behind-attribute": [registration.make_property, registration.register_buffer],
    "unregistered-module": [registration.register_container],
    "factory-without-device": [],
    "stale-copy": [
        registration.make_property,
        order.key_cache_by_device,
        registration.register_buffer,
        order.trace_on_device,
        order.create_after_move,
        moves.move_module,
    ],
    "created-after-move": [creation.create_on_device, moves.move_module],
    "optimizer-state": [order.create_after_move, loading.map_location, order.move_optimizer_state],
    "checkpoint-location": [loading.map_location, moves.move_loaded_module],
    "moved-to-cpu": [moves.move_assigned_data, operators.cast_in_place_of_type, moves.undo_move_to_cpu],
    "wrong-gpu": [
        registration.register_buffer,
        loading.map_location,
        moves.follow_the_data,
        uses.move_at_use,
    ],
    "moved-parameter": [registration.keep_leaf],
    "device-mismatch": [registration.make_property],
}
# Codes with no stray to move: the general remedies would only waste runs.
_ONLY: dict[str, list[Remedy]] = {
    "numpy-conversion": [uses.bring_to_cpu],
    "must-be-on-cpu": [
        loading.keep_dataset_on_cpu,
        uses.leave_on_cpu,
        uses.bring_to_cpu,
        loading.stop_pinning,
    ],
    "cuda-in-fork": [loading.keep_dataset_on_cpu, loading.load_in_main_process],
    "generator-device": [creation.place_generator],
    "missing-gpu": [loading.map_location, operators.use_present_gpu],
    "unsupported-dtype": [operators.compute_in_floats, operators.compute_on_cpu],
    "unsupported-operator": [operators.compute_on_cpu],
    "legacy-constructor": [operators.replace_legacy_constructor],
    "missing-device-attribute": [registration.define_device],
}
_VARIANT_COST = 2.5  # a remedy's next variant waits for the first variants of this many others


def covers(code: str) -> bool:
    return code in _BY_CODE or code in _ONLY


def candidates(finding: Finding, workspace: Workspace) -> Iterator[tuple[Change, Workspace]]:
    """Each distinct change, with the files as they would be after it."""
    scene = Scene(finding, workspace)
    remedies = _ONLY.get(finding.code) or (
        [*_BY_CODE[finding.code], *_GENERAL] if covers(finding.code) else []
    )
    variants = [
        changes for remedy in dict.fromkeys(remedies) if (changes := [c for c in remedy(scene) if c.splices])
    ]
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
