"""CUDA's fused LSTM and GRU cells. Each keeps its activated gates in a workspace, for backward."""

import torch
from torch import Tensor

from samedevice.pytorch.engine.stand_ins.registry import stands_in_for


def _biased(gates: Tensor, bias: Tensor | None) -> Tensor:
    return gates if bias is None else gates + bias


@stands_in_for("_thnn_fused_lstm_cell")
def _lstm(
    from_input: Tensor,
    from_hidden: Tensor,
    cell: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    gates = _biased(from_input, input_bias) + _biased(from_hidden, hidden_bias)
    admit, forget, candidate, emit = gates.unsafe_chunk(4, 1)
    new_cell = forget.sigmoid_() * cell + admit.sigmoid_() * candidate.tanh_()
    return emit.sigmoid_() * new_cell.tanh(), new_cell, gates


@stands_in_for("_thnn_fused_lstm_cell_backward_impl")
def _lstm_backward(
    grad_hidden: Tensor | None,
    grad_cell: Tensor | None,
    cell: Tensor,
    new_cell: Tensor,
    gates: Tensor,
    has_bias: bool,
) -> tuple[Tensor, Tensor, Tensor | None]:
    admit, forget, candidate, emit = gates.unsafe_chunk(4, 1)
    squashed = new_cell.tanh()
    grad_hidden = torch.zeros_like(cell) if grad_hidden is None else grad_hidden
    through_cell = _biased(grad_hidden * emit * (1 - squashed.square()), grad_cell)
    grads = (
        through_cell * candidate * admit * (1 - admit),
        through_cell * cell * forget * (1 - forget),
        through_cell * admit * (1 - candidate.square()),
        grad_hidden * squashed * emit * (1 - emit),
    )
    grad_gates = torch.cat(grads, 1)
    return grad_gates, through_cell * forget, grad_gates.sum(0) if has_bias else None


@stands_in_for("_thnn_fused_gru_cell")
def _gru(
    from_input: Tensor,
    from_hidden: Tensor,
    hidden: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    input_reset, input_update, input_new = _biased(from_input, input_bias).unsafe_chunk(3, 1)
    hidden_reset, hidden_update, hidden_new = _biased(from_hidden, hidden_bias).unsafe_chunk(3, 1)
    reset, update = (input_reset + hidden_reset).sigmoid_(), (input_update + hidden_update).sigmoid_()
    new = torch.addcmul(input_new, reset, hidden_new).tanh_()
    return torch.addcmul(new, update, hidden - new), torch.cat((reset, update, new, hidden, hidden_new), 1)


@stands_in_for("_thnn_fused_gru_cell_backward")
def _gru_backward(grad: Tensor, workspace: Tensor, has_bias: bool) -> tuple[Tensor | None, ...]:
    reset, update, new, hidden, hidden_new = workspace.unsafe_chunk(5, 1)
    grad_update = grad * (hidden - new) * update * (1 - update)
    grad_new = grad * (1 - update) * (1 - new.square())
    grad_reset = grad_new * hidden_new * reset * (1 - reset)
    for_input = torch.cat((grad_reset, grad_update, grad_new), 1)
    for_hidden = torch.cat((grad_reset, grad_update, grad_new * reset), 1)
    biases = (for_input.sum(0), for_hidden.sum(0)) if has_bias else (None, None)
    return for_input, for_hidden, grad * update, *biases
