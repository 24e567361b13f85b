import itertools
import runpy
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

import samedevice

# Importing its package would start the engine's compiler.
Elements = runpy.run_path(Path(samedevice.__file__).parent / "pytorch/observe/elements.py")["Elements"]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    dimensions=st.lists(st.tuples(st.integers(1, 4), st.integers(0, 12)), max_size=3),
    itemsize=st.sampled_from([1, 4]),
    start=st.integers(0, 120),
    length=st.integers(1, 8),
)
def test_a_tensor_touches_an_area_if_one_of_its_bytes_is_there(dimensions, itemsize, start, length):
    elements = Elements(8, itemsize, [size for size, _ in dimensions], [stride for _, stride in dimensions])
    offsets = itertools.product(*([i * stride for i in range(size)] for size, stride in dimensions))
    covered = {8 + sum(offset) * itemsize + byte for offset in offsets for byte in range(itemsize)}
    area = range(start, start + length)
    assert elements.touch(area) == bool(covered.intersection(area))
    assert elements.lie_within(area) == covered.issubset(area)
