"""Random jobs, run both ways: the quick run takes every branch, and ends with the same counters."""

from hypothesis import given, settings
from hypothesis import strategies as st

HEADS = st.sampled_from(
    [
        "for batch in range({batches}):",
        "for batch, _ in enumerate([0] * {batches}):",
        "for batch, _ in zip(itertools.count(), range({batches})):",
    ]
)


def conditions(name, highest):
    number = st.integers(2, highest)
    return st.one_of(
        st.builds(f"{name} {{}} {{}}".format, st.sampled_from(["==", ">", ">="]), number),
        st.builds(f"{name} > 0 and {name} % {{}} == 0".format, number),
        st.builds(f"({name} + 1) % {{}} == 0".format, number),
        st.builds(f"{name} in ({{}}, {{}})".format, number, number),
    )


@st.composite
def jobs(draw):
    epochs, batches = draw(st.integers(1, 60)), draw(st.integers(1, 200))
    of_epoch, of_batch = conditions("epoch", epochs + 2), conditions("batch", batches + 2)
    of_step = conditions("step", epochs * batches + 2)
    both = st.builds("({}) and ({})".format, of_epoch, of_batch)
    inner = draw(st.lists(st.one_of(of_epoch, of_batch, of_step, both), max_size=4))
    outer = draw(st.lists(of_epoch, max_size=2))
    lines = ["step, losses = 0, []", f"for epoch in range({epochs}):"]
    lines += [
        "    " + draw(HEADS).format(batches=batches),
        "        losses.append(train())",
        "        step += 1",
    ]
    lines += [f"        if {test}: see({test!r})" for test in inner]
    lines += [f"    if {test}: see({test!r})" for test in outer]
    return "\n".join(lines)


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(jobs())
def test_a_quick_run_is_like_a_full_one(run, program):
    quick, full = run(program), run(program, quick=False)
    assert set(quick.seen) == set(full.seen)
    assert [quick[name] for name in ("epoch", "batch", "step")] == [
        full[name] for name in ("epoch", "batch", "step")
    ]
    assert len(quick["losses"]) == len(full["losses"])
