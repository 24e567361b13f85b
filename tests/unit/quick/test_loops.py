"""Which rounds of a loop are run, and what the program finds afterwards."""

import pytest
from support.requirements import needs

FEW = 40  # calls of the model

LOOPS = {
    "range": "for step in range(100_000):",
    "range with a start and a stride": "for step in range(3, 100_000, 4):",
    "list": "for step in list(range(100_000)):",
    "enumerate": "for step, _ in enumerate([0] * 99_999, start=1):",
    "zip": "for _, step in zip(itertools.repeat(0), range(100_000)):",
    "zip in enumerate": "for step, _ in enumerate(zip(range(100_000), itertools.count())):",
    "islice": "for step in itertools.islice(itertools.count(), 100_000):",
    "reversed": "for step in reversed(range(99_999, 200_000)):",
}


@pytest.mark.parametrize("head", LOOPS.values(), ids=LOOPS)
def test_a_loop_runs_its_first_rounds_and_its_last(run, head):
    job = run(f"{head}\n    train()\n    see(step)")
    whole = run(f"{head}\n    see(step)", quick=False)
    assert job.seen == [*whole.seen[:2], whole.seen[-1]]
    assert (job.loops[1].rounds_run, job.loops[1].rounds_skipped) == (3, len(whole.seen) - 3)


@pytest.mark.parametrize(
    "items",
    [
        "itertools.chain(range(500), range(500, 1_000))",
        "(number for number in range(1_000))",
        "map(int, range(1_000))",
    ],
)
def test_items_of_unknown_number_are_drawn_up_to_the_last(run, items):
    job = run(f"for step in {items}:\n    train()\n    see(step)")
    assert job.seen == [*range(13), 999]


@needs("tqdm")
@pytest.mark.parametrize(
    "head",
    [
        "for step in trange(10**9, disable=True):",
        "for step in tqdm(range(10**9), file=StringIO()):",
        "for step, _ in enumerate(tqdm(range(10**9), file=StringIO())):",
        "for step, _ in tqdm(enumerate(range(10**9)), total=10**9, file=StringIO()):",
    ],
)
def test_a_progress_bar_is_passed_through(run, head):
    imports = "from io import StringIO; from tqdm import tqdm, trange; tqdm.monitor_interval = 0"
    assert run(f"{imports}\n{head}\n    train()\n    see(step)").seen == [0, 1, 10**9 - 1]


@pytest.mark.parametrize(
    "program",
    [
        "step = 0\nwhile step < 600_000:\n    train()\n    step += 1",
        "step = 0\nwhile True:\n    train()\n    step = step + 1\n    if step >= 600_000:\n        break",
        "step = 0\nwhile step != 600_000:\n    train()\n    step += 3",
        "step, left = 0, 600_000\nwhile left > 0:\n    train()\n    step += 1\n    left -= 1",
        "step, left = 0, 600_000\nwhile left:\n    train()\n    step += 1\n    left -= 1",
        "for step in itertools.count():\n    train()\n    if step == 600_000:\n        break",
        """
        class State:
            step = 0
            def is_done(self):
                return self.step >= 600_000
            def advance(self):
                self.step += 1
        state = State()
        while not state.is_done():
            train()
            state.advance()
        step = state.step
        """,
        """
        state = {"step": 0}
        while state["step"] < 600_000:
            train()
            state["step"] += 1
        step = state["step"]
        """,
        """
        def advance():
            global step
            step += 1
        step = 0
        while step < 600_000:
            train()
            advance()
        """,
        """
        step = 0
        while step < 600_000:
            for batch in range(7_000):
                train()
                step += 1
                if step == 600_000:
                    break
        """,
    ],
)
def test_a_counter_ends_where_it_would_have(run, program):
    job = run(program)
    assert job["step"] == 600_000
    assert job.calls < FEW


@pytest.mark.parametrize(
    ("test", "first"),
    [
        ("step == 54_321", 54_321),
        ("step > 54_321", 54_322),
        ("54_321 <= step < 54_400", 54_321),
        ("step in (30_000, 60_000)", 30_000),
        ("step and step % 7_919 == 0", 7_919),
        ("(step + 1) % 2_000 == 0", 1_999),
        ("step % 2_000 == 1_999", 1_999),
        ("step > 0 and not step % 1e4", 10_000),
        ("step // 30_000", 30_000),
        ("step / 100_000 > 0.75", 75_001),
        ("step >= 50_000 and step % 999 == 0", 50_949),
        ("step % 999 == 0 and step >= 50_000", 50_949),
        ("is_late(step)", 90_000),
    ],
)
def test_the_round_that_takes_a_new_branch_is_run(run, test, first):
    job = run(f"""
        def is_late(step):
            return step >= 90_000
        for step in range(100_000):
            train()
            if {test}:
                see(step)
    """)
    assert job.seen[0] == first
    assert job.calls < FEW


def test_nested_loops_keep_their_shared_counter_and_their_lists(run):
    job = run("""
        def main():
            step, history = 0, []
            for epoch in range(300):
                losses = []
                for batch in range(5_000):
                    losses.append(train())
                    step += 1
                    if step % 400_000 == 0:
                        see(step)
                history.append(sum(losses) / len(losses))
            return step, history, losses
        step, history, losses = main()
    """)
    assert (job["step"], job["history"], len(job["losses"])) == (1_500_000, [0.5] * 300, 5_000)
    assert job.seen[0] == 400_000
    assert job.calls < 2 * FEW


def test_a_comprehension_has_a_result_for_each_round(run):
    job = run("losses = [model() for _ in range(5_000)]\ntotal = sum(model() for _ in range(5_000))")
    assert (job["losses"], job["total"], job.calls) == ([0.5] * 5_000, 2_500, 6)


def test_the_cost_does_not_grow_with_the_steps(run):
    program = "for step in range({}):\n    train()\n    if step % 2_000 == 0:\n        model()"
    assert run(program.format(10**5)).calls == run(program.format(10**12)).calls


@pytest.mark.parametrize(
    "program",
    [
        pytest.param("for number in range(500):\n    see(number)", id="no model"),
        pytest.param(
            "for layer in [object() for _ in range(500)]:\n    see(model(layer))",
            id="another model each time",
        ),
        pytest.param(
            "def forward():\n    for _ in range(500):\n        see(model())\nforward()", id="forward"
        ),
        pytest.param("for _ in range(500):  # samedevice: every-round\n    see(train())", id="comment"),
        pytest.param(
            "def fit():\n    for _ in range(500):\n        see(train())\nfit()  # samedevice: every-round",
            id="comment on a call",
        ),
        pytest.param(
            "found = {}\nfor number in range(300):\n    found[number] = model()\n    see(number)",
            id="fills a dictionary",
        ),
    ],
)
def test_a_loop_runs_in_full(run, program):
    job = run(program)
    assert job.seen == run(program, quick=False).seen
    assert job.loops == {}


def test_a_streak_is_not_moved_on(run):
    job = run("""
        best, patience = 1, 0
        for epoch in range(1_000):
            if (loss := train()) < best:
                best, patience = loss, 0
            else:
                patience += 1
            if patience > 50:
                break
    """)
    assert job["epoch"] == 999


def test_a_loop_with_no_end_in_sight_is_left(run):
    job = run("while train() > 0.001:\n    pass\nsee('after')")
    assert job.seen == ["after"]
    assert job.loops[1].was_ended


def test_a_loop_that_holds_more_each_round_runs_until_its_peak(run):
    job = run("for _ in range(300):\n    train()\n    allocate(1_000)")
    assert job.peak == pytest.approx(300_000, rel=0.005)


def test_growth_that_is_too_costly_to_run_is_reported_and_not_booked(run):
    job = run("for _ in range(100_000):\n    train()\n    allocate(5)")
    assert job.peak < 1_000
    assert job.peak + job.loops[1].unbooked_bytes == 500_000


GENERATION = """
    text = ""
    while len(text) < {length}:
        model()
        allocate(5)
        text += "a"
    see(len(text))
"""


def test_an_end_that_skipping_brings_no_nearer_is_not_chased(run):
    job = run(GENERATION.format(length=100_000))
    assert job.calls < 1_000
    assert job.loops[2].was_ended
    assert job.peak + job.loops[2].unbooked_bytes == pytest.approx(500_000, rel=0.01)


def test_such_an_end_is_reached_if_it_is_near(run):
    assert run(GENERATION.format(length=200)).seen == [200]


@pytest.mark.parametrize("seed", range(20))
def test_batches_of_uneven_size_are_no_growth(run, seed):
    job = run(f"""
        import random
        sizes, held = random.Random({seed}), 0
        for step in range(100_000):
            size = sizes.randrange(10_000)
            allocate(size - held)
            held = size
            train()
    """)
    assert job.loops[3].unbooked_bytes == 0
