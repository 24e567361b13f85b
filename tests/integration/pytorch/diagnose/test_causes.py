"""Each kind of bug gets its code, its cause and its stray's name, with and without --keep-going."""

import random
import re

import pytest
from integration.pytorch.diagnose.programs.bugs import BUGS as STRAYS
from integration.pytorch.diagnose.programs.deep_causes import DEEP_CAUSES
from integration.pytorch.diagnose.programs.gpu_only import GPU_ONLY
from support.batch import TORCH_AND_DYNAMO, TORCH_HEADER

pytestmark = pytest.mark.slow

BUGS = STRAYS | DEEP_CAUSES | GPU_ONLY
STEPS = (
    "{}.sin()",
    "2 * {}",
    "{}[None][0]",
    "{}.clone().add_(1)",
    "torch.stack([{}] * 2).sum(0)",
    "{}[[2, 1, 0]]",
    "{}.double().float()",
    "F.relu({})",
    "torch.tensor(2.0) * {}",
    "{}.sort().values",
    "{}.detach().flip(0)",
)
FACTORIES = (
    "torch.zeros(3)",
    "torch.arange(3.0)",
    "torch.Tensor(3)",
    "torch.eye(3)[0]",
    "torch.full((3,), 1.0)",
)


def random_chains():
    """A program with 40 strays, each of which goes through some operators before it meets a GPU tensor."""
    chance, lines = random.Random(4), [""]
    for number in range(40):
        lines += [
            f"def chain_{number}():",
            f"    x = {chance.choice(FACTORIES)}  # cause: factory-without-device",
        ]
        for _ in range(chance.randrange(12)):
            lines.append(f"    x = {chance.choice(STEPS).format('x')}")
            lines += ["    unrelated = torch.ones(3) * 2"] * chance.randrange(2)
        lines += ["    return x", f"torch.ones(3).cuda() + chain_{number}()"]
    return "\n".join(lines)


# The two modes diagnose at different moments: when the error has ended the program, or as it is raised.
@pytest.fixture(scope="module")
def stopping(run_batch):
    return run_batch(BUGS, "--gpus", "2", header=TORCH_HEADER, preload=TORCH_AND_DYNAMO)


@pytest.fixture(scope="module")
def keeping_going(run_batch):
    programs = BUGS | {"chains": random_chains()}
    return run_batch(programs, "--gpus", "2", "--keep-going", header=TORCH_HEADER, preload=TORCH_AND_DYNAMO)


def marked(case):
    """The code, the line and the stray's name (which may be empty) of each `# cause:` comment."""
    marks = ((number, re.search(r"# cause: (\S+) ?(.*)", line)) for number, line in enumerate(case.lines, 1))
    return [(mark[1], number, mark[2]) for number, mark in marks if mark]


def assert_found(case, marks):
    found = [(finding["code"], finding["cause"] and finding["cause"]["line"]) for finding in case.findings]
    assert found == [(code, line) for code, line, _ in marks], case.stderr
    for finding, (_, _, name) in zip(case.findings, marks, strict=True):
        if name:
            assert (
                next(argument["known_as"] for argument in finding["arguments"] if argument["stray"]) == name
            )


@pytest.mark.parametrize("name", BUGS)
def test_the_first_bug_is_explained(stopping, name):
    case = stopping[name]
    assert_found(case, marked(case)[:1])


@pytest.mark.parametrize("name", BUGS)
def test_keep_going_reports_each_cause_once_and_computes_the_right_values(keeping_going, name):
    case = keeping_going[name]
    assert_found(case, marked(case))
    stops = "# stops" in case.lines
    assert (case.status != 0) == stops, case.stderr
    assert any(remark["kind"] == "stopped" for remark in case.findings[-1]["remarks"]) == stops


def test_a_stray_is_followed_back_through_any_chain_of_operators(keeping_going):
    case = keeping_going["chains"]
    assert_found(case, marked(case))


def test_a_gpus_number_is_not_confused_with_an_equal_number_beside_it(stopping):
    cause = stopping["gpu_number_in_a_dict"].findings[0]["cause"]
    assert cause["source"][cause["span"]["column"] : cause["span"]["end_column"]] == '"cuda:2"'


def test_a_generators_path_claims_no_device(stopping):
    """The core does not record where a generator is for."""
    assert [step["text"] for step in stopping["seeded_noise"].findings[0]["path"]] == ["made"]


@pytest.mark.parametrize(
    ("name", "code", "line"),
    [
        ("helper_called_without_its_device", "factory-without-device", "return torch.arange("),
        ("device_read_in_a_method_that_has_returned", "moved-to-cpu", "return [torch.ones(3).to("),
        ("layer_inside_a_cache", "model-not-moved", "Cached(nn.Linear(3, 3))"),
        ("pooling_whose_backward_is_not_deterministic", "unsupported-operator", "pooled.sum().backward()"),
        ("losses_collected_for_numpy", "numpy-conversion", "assert np.mean(losses)"),
    ],
)
def test_a_deeper_cause_keeps_the_former_one_for_baselines(stopping, name, code, line):
    formerly = stopping[name].findings[0]["formerly"]
    assert formerly["code"] == code and stopping[name].line_at(formerly["cause"]).startswith(line)


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("training_after_validation", "student(x)[0]"),
        ("gradient_that_backward_leaves_on_the_cpu", "return x * factor"),
    ],
)
def test_a_failure_in_backward_shows_the_forward_line(stopping, name, line):
    case = stopping[name]
    (forward,) = (remark for remark in case.findings[0]["remarks"] if remark["kind"] == "forward")
    assert case.line_at(forward["place"]).startswith(line)
