import pytest

from samedevice.model.devices import CPU, CURRENT_GPU, FIRST_GPU, META, Device


@pytest.mark.parametrize(
    ("name", "device", "is_gpu", "words"),
    [
        ("cpu", CPU, False, "the CPU"),
        ("cuda", CURRENT_GPU, True, "the GPU"),
        ("cuda:0", FIRST_GPU, True, "cuda:0"),
        ("cuda:12", Device("cuda", 12), True, "cuda:12"),
        ("GPU:1", Device("gpu", 1), True, "gpu:1"),
        ("meta", META, False, "meta"),
        ("cuda:one", Device("cuda:one"), False, "cuda:one"),
    ],
)
def test_a_name_is_read_and_printed(name, device, is_gpu, words):
    assert Device.of(name) == Device.of(device) == device
    assert (str(device), device.is_gpu, device.is_cpu, device.in_words) == (
        name.lower(),
        is_gpu,
        name == "cpu",
        words,
    )


def test_only_a_gpu_without_a_number_is_given_one():
    devices = [CURRENT_GPU, Device("cuda", 1), CPU]
    assert [device.numbered() for device in devices] == [FIRST_GPU, Device("cuda", 1), CPU]
