"""Tests that tempt lifting into a false alarm. Each must pass, and give no finding.

Those with `not_lifted` in their names must be counted so.
"""

import concurrent.futures

import innocent
import pytest
import torch
from torch import nn
from torch.testing import assert_close


@pytest.fixture
def x():
    return torch.tensor([1.0, 2.0])


def test_tensor_in_the_projects_global(x, monkeypatch):
    monkeypatch.setitem(innocent.registry, "offset", torch.ones(2))
    assert_close(innocent.add_registered(x), x + 1)


def test_tensor_from_an_iterator(x):
    assert_close(innocent.add_next(x, iter([torch.ones(2)])), x + 1)
    assert_close(innocent.add_next(x, (torch.ones(2) for _ in range(1))), x + 1)


def test_tensor_from_a_file(x, tmp_path):
    torch.save(x, tmp_path / "offset.pt")
    assert_close(innocent.add_loaded(x, tmp_path / "offset.pt"), 2 * x)


def test_result_of_a_call_that_was_asked_for_the_cpu(x):
    assert_close(innocent.add(x, innocent.identity(2)), x + torch.eye(2))


def test_cpu_as_default_device(x):
    with torch.device("cpu"):
        assert_close(innocent.add_identity(x), x + torch.eye(2))


def test_device_from_the_projects_configuration(x):
    assert_close(innocent.add_configured_identity(x), x + torch.eye(2))


def test_object_built_for_the_cpu(x):
    assert innocent.Grid(2).distances(x).tolist() == [1, 1]


def test_module_built_for_the_cpu(x):
    assert_close(innocent.Placed()(x), x + 1)


def test_module_given_a_tensor(x):
    assert_close(innocent.Holder(x)(x), 2 * x)
    assert_close(innocent.Holder(innocent.identity(2))(x), x + torch.eye(2))


def test_attribute_that_the_module_moves_when_needed(x):
    assert innocent.FollowsItsInput()(x).tolist() == [2, 5]


def test_lengths_belong_on_the_cpu():
    assert len(innocent.pack(torch.ones(3, 2), torch.tensor([3, 1]))) == 4


def test_error_that_the_project_handles(x):
    assert innocent.with_fallback(x) == 3


def test_data_set_stays_on_the_cpu():
    loader = torch.utils.data.DataLoader(innocent.Squares(torch.ones(4, 2)), batch_size=2)
    assert innocent.mean_over(loader, nn.Linear(2, 1)).isfinite()


def test_cache_by_device(x):
    for _ in range(2):
        assert_close(innocent.windowed(x), x)


def test_cache_of_what_an_earlier_call_made(x):
    assert innocent.minus_first_seen(x).tolist() == [0, 0]
    assert innocent.minus_first_seen(x + 1).tolist() == [1, 1]


def test_tests_own_integer_product():
    ones = torch.ones(2, 2, dtype=torch.int64)
    assert_close(innocent.integer_product(ones, ones), innocent.square(ones) @ ones)


def test_other_thread(x):
    with concurrent.futures.ThreadPoolExecutor() as pool:
        assert_close(pool.submit(innocent.square, x).result(), innocent.square(x))


def test_compiled(x):
    assert_close(torch.compile(innocent.square, backend="eager")(x), innocent.add(x * x, 0))


def test_compiled_by_the_project(x):
    innocent.compiled_negation(x.requires_grad_()).sum().backward()
    assert innocent.negated(x.grad).tolist() == [1, 1]


def test_scripted(x):
    assert_close(torch.jit.script(innocent.square)(x), innocent.square(x))


def test_own_choice_of_gpu(x):
    assert innocent.square(x.cuda()).is_cuda
    with pytest.raises(RuntimeError, match="same device"):
        innocent.add(x.cuda(), x)


def test_assertion_about_the_device_not_lifted(x):
    assert innocent.where_is(x) == "cpu"


def test_limit_not_lifted(x):
    assert innocent.inspected(x) is x


def test_caught_limit_not_lifted(x):
    assert innocent.inspected_if_possible(x) is x


def test_switch_for_the_cpu_not_lifted(x):
    assert_close(innocent.evaluate(x, use_cuda=False), x + 1)


def test_traced_not_lifted(x):
    assert_close(torch.jit.trace(innocent.square, x, check_trace=False)(x), x * x)


def test_vmap_not_lifted(x):
    assert_close(torch.vmap(innocent.square)(x), x * x)


def test_meta_not_lifted():
    assert innocent.square(torch.ones(2, device="meta")).is_meta
