import pytest

# A value of CUDA_VISIBLE_DEVICES, and how many of 16 GPUs it leaves.
CHOICES = {"unset": (None, 16), "two": ("3,1", 2), "cut_short": ("0,99,1", 1), "empty": ("", 0)}

PROGRAM = """
    import os, torch
    torch.cuda.device_count()
    if {visible!r} is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = {visible!r}
    available = torch.cuda.is_available()
    getattr(torch.cuda.device_count, "cache_clear", int)()
    print(available, len([torch.ones(1, device=index) for index in range(torch.cuda.device_count())]))
"""


@pytest.fixture(scope="module")
def batch(run_batch):
    programs = {name: PROGRAM.format(visible=visible) for name, (visible, _) in CHOICES.items()}
    return run_batch(programs, "--gpus", "16")


@pytest.mark.parametrize("name", CHOICES)
def test_visible_devices_may_be_chosen_until_cuda_starts(batch, name):
    _, count = CHOICES[name]
    assert batch[name].stdout == f"{count > 0} {count}\n"
