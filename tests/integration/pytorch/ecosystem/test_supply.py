"""Which programs are given flash-attn and xformers."""

import pytest

# Each prints whether it has flash-attn.
PROBES = {
    "handler": """
        try:
            import flash_attn
        except ImportError:
            flash_attn = None
        print(flash_attn is not None)
    """,
    "handler_of_a_caller": """
        import contextlib, importlib, sys
        with contextlib.suppress(ModuleNotFoundError):
            (lambda: importlib.import_module("flash_attn.bert_padding"))()
        print("flash_attn" in sys.modules)
    """,
    "spec": """
        import importlib.util
        print(importlib.util.find_spec("flash_attn") is not None)
    """,
    "metadata": """
        import importlib.metadata
        print(any(importlib.metadata.distributions(name="flash_attn")))
    """,
}
DEMANDS = {
    "plain": """
        from flash_attn import flash_attn_func
        print(True)
    """,
    "with_a_kinder_error": """
        try:
            import flash_attn
        except ImportError as error:
            raise SystemExit("please install flash-attn") from error
        print(True)
    """,
    "and_then_a_childs_probe": """
        import flash_attn, subprocess, sys
        probe = "import importlib.util; print(importlib.util.find_spec('flash_attn') is not None)"
        subprocess.run([sys.executable, "-c", probe])
    """,
}
RELEASE = (
    "import importlib.metadata as m; print(*(each.version for each in m.distributions(name='xformers')))"
)


@pytest.fixture(scope="module")
def undeclared(run_batch):
    return run_batch(PROBES | DEMANDS)


@pytest.fixture(scope="module")
def declared(run_batch):
    return run_batch(PROBES, files={"requirements.txt": "torch\nflash-attn>=2\n"})


@pytest.mark.parametrize("name", PROBES)
def test_a_program_that_only_asks_is_told_that_it_is_missing(undeclared, name):
    undeclared[name].assert_clean()
    assert undeclared[name].stdout == "False\n"


def test_it_is_told_how_to_check_the_other_path(undeclared):
    (note,) = undeclared["handler"].notes
    assert note["code"] == "plain-path" and note["message"].endswith("add `--supply flash-attn`")


@pytest.mark.parametrize("name", DEMANDS)
def test_a_program_that_insists_is_given_it(undeclared, name):
    undeclared[name].assert_clean()
    assert undeclared[name].stdout == "True\n"


@pytest.mark.parametrize("name", PROBES)
def test_a_project_that_depends_on_it_has_it(declared, name):
    assert declared[name].stdout == "True\n", declared[name].stderr


def test_the_flag_and_the_setting_name_it(project):
    assert project.run(RELEASE).stdout == "\n"
    assert project.run(RELEASE, "--supply", "flash_attn,xformers==0.0.27").stdout == "0.0.27\n"
    project.write("pyproject.toml", '[tool.samedevice]\nsupply = ["xformers==0.0.28"]\n')
    assert project.run(RELEASE).stdout == "0.0.28\n"
    project.run(RELEASE, "--supply", "xformer").assert_refused("xformers")


def test_a_module_of_the_projects_own_is_left_alone(project):
    project.write("flash_attn.py", "print('mine')")
    assert project.run("import flash_attn", "--supply", "flash-attn").stdout == "mine\n"
