"""Carrying on past the checks that PyTorch makes in Python."""

import sys
from collections.abc import Callable
from typing import Any

import torch

from samedevice.model.codes import Code
from samedevice.pytorch.diagnose import finding, recognition
from samedevice.pytorch.diagnose.failure import Failure
from samedevice.pytorch.diagnose.quantized import layer_frame
from samedevice.pytorch.gpu import is_apples
from samedevice.pytorch.keep_going import quantized, recoveries, stops
from samedevice.pytorch.keep_going.tally import Tally
from samedevice.pytorch.tracking import operands
from samedevice.pytorch.tracking.failed_call import call_of
from samedevice.pytorch.tracking.moved_leaves import is_moved_leaf
from samedevice.runtime import internal_errors, patches, stacks
from samedevice.runtime.import_hooks import after_import

# Takes the function that has failed and then its arguments, and makes the call as the program meant it.
Resume = Callable[..., Any]


def install() -> None:
    parallel, scaler = torch.nn.DataParallel, torch.amp.GradScaler
    _resume(torch.optim.Optimizer, "add_param_group", _has_code(Code.MOVED_PARAMETER), _make_leaves)
    _resume(parallel, "forward", lambda failure: failure.reading.before_replication, _move_to_first_gpu)
    _resume(parallel, "__getattr__", _has_code(Code.WRAPPED_MODULE), _ask_module)
    _resume(torch.nn.Module, "load_state_dict", _has_code(Code.WRAPPED_MODULE), _load_into_module)
    _resume(torch.autograd, "_make_grads", _has_code(Code.GATHERED_SCALAR), _average_replicas)
    _resume(scaler, "_unscale_grads_", _has_code(Code.HALF_WEIGHTS), _train_in_float32)
    for method in ("unscale_", "step", "update"):  # the call that is out of order is left out
        _resume(scaler, method, _has_code(Code.SCALER_MISUSE), _answering(None))
    _resume(
        torch.serialization,
        "default_restore_location",
        _has_code(Code.CHECKPOINT_LOCATION),
        _load_on_last_gpu,
    )
    _resume(torch.cuda.Event, "elapsed_time", _has_code(Code.UNFINISHED_EVENT), _wait_then_measure)
    for check in ("_cuda_graph_capture_health_check", "_accelerator_graph_capture_health_check"):
        if hasattr(torch.optim.Optimizer, check):
            _resume(torch.optim.Optimizer, check, _has_code(Code.GRAPH_CAPTURE), lambda *_args: None)
    for owner in (torch, torch.random):  # it calls a bound method in a way that the core does not see
        _resume(owner, "set_rng_state", _has_code(Code.MUST_BE_ON_CPU), lambda call, state: call(state.cpu()))
    if is_apples():
        for name, answer in (("synchronize", None), ("set_device", None), ("current_device", 0)):
            _resume(torch.cuda, name, _has_code(Code.HARD_CODED_CUDA), _answering(answer))
    else:
        _resume(
            torch._C,
            "_cuda_setDevice",
            _has_code(Code.MISSING_GPU),
            lambda call, gpu: call(recoveries.present_gpu(gpu)),
        )
    after_import("bitsandbytes", _resume_bitsandbytes)


def _resume_bitsandbytes(library: Any) -> None:
    is_mismatch = _has_code(Code.DEVICE_MISMATCH)

    def is_mismatch_outside_layers(failure: Failure) -> bool:
        return is_mismatch(failure) and not layer_frame(failure)

    for name in ("Linear4bit", "Linear8bitLt", "Embedding4bit", "Embedding8bit"):
        if layer := getattr(library.nn, name, None):
            _resume(layer, "forward", is_mismatch, quantized.bring_layer_and_input_together)
    for name in ("optimizer_update_32bit", "optimizer_update_8bit_blockwise"):
        _resume(library.functional, name, is_mismatch, quantized.step_beside_parameter)
    for name in ("dequantize_4bit", "dequantize_blockwise"):
        _resume(library.functional, name, is_mismatch_outside_layers, quantized.gather_on_gpu)
    _resume(library, "matmul_4bit", is_mismatch_outside_layers, quantized.gather_on_gpu)


def _has_code(code: Code) -> Callable[[Failure], bool]:
    return lambda failure: failure.code is code


def _resume(owner: Any, name: str, applies: Callable[[Failure], bool], resume: Resume) -> None:
    """When the function fails in a way that `applies`, give its caller what `resume` returns."""
    original = getattr(owner, name)

    @patches.wrapping(owner, name, "--keep-going carries on past its check")
    def resuming(*args: Any, **kwargs: Any) -> Any:
        try:
            return original(*args, **kwargs)
        except Exception as error:
            if not _record(error, applies):
                patches.hide_own_frame(error)
                raise
        return resume(original, *args, **kwargs)


def _record(error: Exception, applies: Callable[[Failure], bool]) -> bool:
    """Record the error's finding, and return whether there is one that the program does not expect."""
    with internal_errors.contained(f"examine a {type(error).__name__}"), recognition.undisturbed():
        callers = stacks.outwards(sys._getframe(1))
        if any(caller.f_code is _record.__code__ for caller in callers):  # diagnosis itself has asked
            return False
        frames = recognition.frames_unless_expected(error, sys._getframe())
        if not frames:
            stops.note_expected(error)
            return False
        unwound = [] if call_of(error) else stacks.traceback_frames(error)
        failure = recognition.recognise(error, frames + unwound)
        if failure and applies(failure):
            Tally(finding.describe(failure)).add()
            return True
    return False


def _answering(answer: object) -> Resume:
    return lambda *_args, **_kwargs: answer


def _make_leaves(add_group: Resume, optimizer: Any, group: dict[str, Any]) -> Any:
    for tensor in filter(is_moved_leaf, group["params"]):
        tensor.detach_().requires_grad_()
    return add_group(optimizer, group)


def _move_to_first_gpu(forward: Resume, parallel: Any, *args: Any, **kwargs: Any) -> Any:
    """A module that is wholly on another of the wrapper's GPUs stays there, as the program's data has."""
    home, *others = {weight.device for weight in operands.of_module(parallel.module)}
    if others or home.number not in parallel.device_ids:
        parallel.module.to(parallel.src_device_obj)
    else:
        if parallel.output_device == parallel.device_ids[0]:
            parallel.output_device = home.number
        parallel.device_ids = sorted(parallel.device_ids, key=lambda gpu: gpu != home.number)
        parallel.src_device_obj = torch.device(str(home))
    return forward(parallel, *args, **kwargs)


def _wait_then_measure(measure: Resume, start: Any, end_event: Any) -> Any:
    start.synchronize()
    end_event.synchronize()
    return measure(start, end_event)


def _ask_module(_get: Resume, parallel: Any, name: str) -> Any:
    return getattr(parallel.module, name)


def _load_into_module(load: Resume, module: Any, state_dict: Any, *args: Any, **kwargs: Any) -> Any:
    if isinstance(module, torch.nn.DataParallel):
        return load(module.module, state_dict, *args, **kwargs)
    return load(
        module, {key.removeprefix("module."): value for key, value in state_dict.items()}, *args, **kwargs
    )


def _average_replicas(make_grads: Resume, outputs: Any, gradients: Any, *args: Any, **kwargs: Any) -> Any:
    """Begin the backward pass as it would begin at the mean of each vector."""
    averaging = [
        torch.full_like(output, 1 / output.numel()) if gradient is None else gradient
        for output, gradient in zip(outputs, gradients, strict=True)
    ]
    return make_grads(outputs, averaging, *args, **kwargs)


def _train_in_float32(unscale: Resume, scaler: Any, optimizer: Any, *args: Any) -> Any:
    """This lasts. Autocast then gives each operator the half precision that it had."""
    for weight in (weight for group in optimizer.param_groups for weight in group["params"]):
        if weight.grad is not None and weight.dtype in (torch.float16, torch.bfloat16):
            gradient, weight.grad = weight.grad, None
            weight.data = weight.data.float()
            weight.grad = gradient.float()
    return unscale(scaler, optimizer, *args)


def _load_on_last_gpu(restore: Resume, storage: Any, location: str) -> Any:
    return restore(storage, str(recoveries.present_gpu(location)))
