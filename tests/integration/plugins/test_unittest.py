import re

from support.project import failing_functions

SUITE = """
    import contextlib, unittest
    import torch

    def needs_more():
        torch.cuda.memory_snapshot()

    @unittest.skipUnless(torch.cuda.is_available(), "needs CUDA")
    class Tests(unittest.TestCase):
        def test_bug(self):
            torch.ones(2, device="cuda") + torch.ones(2)

        def test_expected(self):
            with self.assertRaises(RuntimeError):
                torch.ones(2, device="cuda") + torch.ones(2)

        @unittest.expectedFailure
        def test_marked(self):
            torch.ones(2, device="cuda") + torch.ones(2)

        def test_limit(self):
            needs_more()

        def test_swallowed_limit(self):
            with contextlib.suppress(Exception):
                needs_more()

        def test_subtests(self):
            for device in ("cpu", "cuda"):
                with self.subTest(device):
                    torch.ones(2, device=device) + torch.ones(2)

    class Unprepared(unittest.TestCase):
        @classmethod
        def setUpClass(cls):
            torch.ones(2, device="cuda") + torch.ones(2)

        def test_never(self):
            pass
"""


def test_unittest_through_run(project):
    project.write("test_suite.py", SUITE)
    project.write("test_import.py", "import torch\ntorch.ones(2, device='cuda') + torch.ones(2)")
    outcome = project.reporting("run", "-m", "unittest", "-v")
    assert outcome.status == 1
    assert failing_functions(outcome.findings) == [
        "<module>",
        "Tests.test_bug",
        "Tests.test_subtests",
        "Unprepared.setUpClass",
    ]
    assert outcome.findings[1]["tests"] == ["test_suite.Tests.test_bug"]
    assert "FAILED (errors=4, skipped=2, expected failures=1)" in outcome.stderr
    assert re.search(r"test_swallowed_limit.* skipped .samedevice cannot simulate", outcome.stderr)
    assert "samedevice/plugins/unittest.py" not in outcome.stderr
