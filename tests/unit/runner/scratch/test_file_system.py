"""The scratch file system, with real programs. The `scratch` fixture checks that no original changes."""

import os
import signal
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from samedevice.errors import SetupError
from samedevice.runner.scratch import caches

RANDOM_WORK = Path(__file__).with_name("programs") / "random_work.py"
MACHINES = [(), ("root", "namespaces"), ("root", "namespaces", "landlock")]
on_each_machine = pytest.mark.parametrize("refused", MACHINES, ids=lambda what: "-".join(("without", *what)))


@on_each_machine
def test_random_work_goes_as_it_does_on_real_files(scratch, tmp_path_factory, refused):
    seeds, real = "30", tmp_path_factory.mktemp("real")
    for folder in (real, scratch.project.folder):
        subprocess.run([sys.executable, RANDOM_WORK, "plant", seeds], cwd=folder, check=True)
    command = [sys.executable, RANDOM_WORK, "work", seeds]
    expected = subprocess.check_output(command, cwd=real, text=True)
    scratch.refused = refused
    outcome = scratch.run(*command)
    assert outcome.stderr == ""
    for got, wanted in zip(outcome.stdout.splitlines(), expected.splitlines(), strict=True):
        assert got == wanted


@on_each_machine
def test_each_command_starts_from_the_originals(scratch, refused):
    scratch.refused = refused
    log = scratch.project.write("log", "first\n")
    elsewhere = [Path(tempfile.gettempdir(), f"left-{os.getpid()}"), Path("/dev/shm", f"left-{os.getpid()}")]
    script = 'for file; do echo more >> "$file"; cat "$file"; done'
    for _ in range(2):
        assert scratch.run("sh", "-c", script, "sh", log, *elsewhere).stdout == "first\nmore\nmore\nmore\n"
    assert not any(path.exists() for path in elsewhere)


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_sqlite_in_two_processes(scratch, journal):
    with closing(sqlite3.connect(scratch.project.folder / "runs.db")) as database:
        database.executescript(f"pragma journal_mode={journal}; create table t(n); insert into t values (1)")
    program = """
        import sqlite3, subprocess, sys
        database = sqlite3.connect("runs.db")
        database.executescript("insert into t values (2)")
        child = "import sqlite3; sqlite3.connect('runs.db').executescript('insert into t values (4)')"
        subprocess.run([sys.executable, "-c", child], env={}, check=True)
        print(database.execute("select sum(n) from t").fetchone())
    """
    assert scratch.python(program) == "(7,)\n"


def test_roundabout_ways_to_an_original(scratch):
    scratch.project.write("a", "old")
    scratch.project.write("folder/b", "old")
    program = """
        import mmap, os, pathlib
        held = os.open("a", os.O_RDONLY)
        os.link("a", "hard")
        pathlib.Path("hard").write_text("hard")
        pathlib.Path(f"/proc/self/fd/{held}").write_text("proc")
        pathlib.Path("/proc/self/cwd/folder/b").write_text("cwd")
        os.fchmod(held, 0), os.utime(held, (0, 0)), os.fchown(held, -1, -1)
        os.chmod("folder", 0o700), os.utime("folder"), os.utime("a")
        with open("folder/b", "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
            memory[:1] = b"C"
        unnamed = os.open("folder", os.O_TMPFILE | os.O_WRONLY)
        os.write(unnamed, b"unnamed")
        os.link(f"/proc/self/fd/{unnamed}", "named", src_dir_fd=held)
        print(*(pathlib.Path(name).read_text() for name in ("a", "hard", "folder/b", "named")))
    """
    assert scratch.python(program) == "proc hard Cwd unnamed\n"


def test_a_data_set_is_never_copied(scratch):
    scratch.project.write("data/part", "x" * 10**7)
    program = """
        import os, pathlib
        pathlib.Path("data/index").write_text("new")
        os.chmod("data/part", 0o600)
        os.rename("data", "train"), os.link("train/part", "linked"), os.rename("train/part", "train/first")
        print(len(open("train/first").read()), os.path.getsize("linked"), sorted(os.listdir("train")))
        pathlib.Path("linked").write_text("replaced")
    """
    assert scratch.python(program) == "10000000 10000000 ['first', 'index']\n"
    assert scratch.bytes_used < 10**5


def test_what_cannot_be_redirected_is_refused_and_named(scratch):
    folder = scratch.project.folder.resolve()
    with open(folder / "tokens.bin", "wb") as file:
        file.truncate(2**30 + 1)
    os.mkfifo(folder / "pipe")
    program = """
        for name in ("tokens.bin", "pipe", "tokens.bin"):
            try:
                open(name, "r+b", buffering=0)
            except OSError as error:
                print(error.strerror)
    """
    assert scratch.python(program) == "Read-only file system\n" * 3
    assert [refusal.path for refusal in scratch.refusals] == [
        str(folder / "tokens.bin"),
        str(folder / "pipe"),
    ]


def test_what_the_user_may_not_write_stays_so(scratch):
    scratch.refused = ("root",)
    scratch.project.write("kept", "old").chmod(0o444)
    scratch.project.write("locked/open", "old").parent.chmod(0o555)
    script = "echo new > kept; echo new > locked/new; echo new > locked/open; cat kept locked/*"
    outcome = scratch.run("sh", "-c", script)
    assert (outcome.stdout, outcome.stderr.count("Permission denied")) == ("oldnew\n", 2)
    (scratch.project.folder / "locked").chmod(0o755)


def test_long_listings_and_odd_names(scratch):
    for number in range(1500):
        scratch.project.write(f"data/{number:060}", "")
    program = """
        import os, shutil
        open(b"data/\\xff \\n", "w").close(), os.unlink(f"data/{0:060}")
        names = os.listdir(b"data")
        print(len(names), len(set(names)), b"\\xff \\n" in names)
        shutil.rmtree("data")
        print(os.listdir())
    """
    assert scratch.python(program) == "1500 1500 True\n[]\n"


def test_what_a_program_makes_can_be_imported_and_run(scratch):
    scratch.project.write("old.py", "")
    program = """
        import os, pathlib, subprocess, time
        import old
        time.sleep(0.02)
        pathlib.Path("made.py").write_text("print('imported', flush=True)")
        import made
        os.makedirs("out/bin"), os.chdir("out")
        pathlib.Path("bin/tool").write_text("#!/bin/sh\\npwd -P"), os.chmod("bin/tool", 0o755)
        subprocess.run("bin/tool")
    """
    assert scratch.python(program) == f"imported\n{scratch.project.folder.resolve()}/out\n"


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_multiprocessing_with_its_sockets_and_shared_memory(scratch, method):
    program = f"""
        import multiprocessing, pathlib
        context = multiprocessing.get_context({method!r})
        with context.Manager() as manager, context.Pool(2) as pool:
            files = [pathlib.Path(name) for name in "abc"]
            pool.starmap(pathlib.Path.write_text, zip(files, "xyz"))
            print(*manager.list(pool.map(pathlib.Path.read_text, files)))
    """
    assert scratch.python(program) == "x y z\n"


def test_a_socket_whose_redirected_path_is_too_long(scratch):
    program = """
        import os, socket
        os.mkdir("x" * 100), os.chdir("x" * 100)
        with socket.socket(socket.AF_UNIX) as server, socket.socket(socket.AF_UNIX) as client:
            server.bind("door"), server.listen(), client.connect("door")
            print(os.listdir())
    """
    assert scratch.python(program) == "['door']\n"


def test_threads_and_signals_do_not_disturb_each_other(scratch):
    program = """
        import concurrent.futures, os, pathlib, signal
        signal.signal(signal.SIGALRM, lambda *_: None), signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
        def work(number):
            pathlib.Path(f"{number}.tmp").write_text(str(number)), os.replace(f"{number}.tmp", str(number))
            return int(pathlib.Path(str(number)).read_text())
        print(sum(concurrent.futures.ThreadPoolExecutor(8).map(work, range(300))), len(os.listdir()))
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, signal.SIG_IGN)  # one may still arrive as Python shuts down
    """
    assert scratch.python(program) == f"{sum(range(300))} 300\n"


def test_emptying_the_temporary_folder_does_no_harm(scratch, monkeypatch, tmp_path_factory):
    temporary = tmp_path_factory.mktemp("temporary")
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    outcome = scratch.run("sh", "-c", f"echo kept > a; rm -r {temporary}; cat a")
    assert (outcome.stdout, outcome.stderr, list(temporary.iterdir())) == ("kept\n", "", [])


@pytest.mark.parametrize(("script", "status"), [("exit 7", 7), ("kill -TERM $$", -signal.SIGTERM)])
def test_it_ends_as_the_command_does_and_leaves_nothing_running(scratch, script, status):
    assert scratch.run("sh", "-c", f"setsid sleep 600 & {script}").status == status  # it holds our pipes


def test_a_missing_command_is_named(scratch):
    with pytest.raises(SetupError, match="cannot run no-such-command: No such file"):
        scratch.run("no-such-command")


def test_where_tracing_is_refused_nothing_runs(scratch):
    scratch.refused = ("tracing",)
    with pytest.raises(SetupError, match=r"tracing a process is refused.*--allow-writes"):
        scratch.run("touch", "made")
    assert not (scratch.project.folder / "made").exists()


class TestCaches:
    @pytest.fixture
    def home(self, tmp_path_factory, monkeypatch):
        home = tmp_path_factory.mktemp("home")
        monkeypatch.setenv("HOME", str(home))
        for name in list(os.environ):
            if name.startswith(("XDG_", "HF_", "TORCH_", "TRANSFORMERS_")):
                monkeypatch.delenv(name)
        return home

    def test_they_are_shared_and_the_rest_of_home_is_not(self, scratch, home):
        script = "for d in huggingface/hub/m runs; do mkdir -p ~/.cache/$d; echo 1 > ~/.cache/$d/file; done"
        assert scratch.run("sh", "-ec", script).status == 0
        kept = {str(path.relative_to(home / ".cache")) for path in home.glob("*/**/*")}
        assert kept == {"huggingface", "huggingface/hub", "huggingface/hub/m", "huggingface/hub/m/file"}
        assert os.listdir(home) == [".cache"]

    def test_one_run_does_not_remove_what_another_is_using(self, home):
        cache = home / ".cache" / "hub"
        with ExitStack() as later:
            with ExitStack() as earlier:
                assert caches.hold(cache, earlier)
                assert caches.hold(cache, later)
            assert cache.is_dir()

    def test_an_original_that_is_moved_into_one_is_copied(self, scratch, home):
        scratch.project.write("weights", "old")
        assert scratch.run("sh", "-ec", "mkdir m; mv weights m; mv m ~/.cache/torch/hub").status == 0
        assert (home / ".cache/torch/hub/m/weights").read_text() == "old"

    def test_one_that_holds_the_project_is_not_shared(self, scratch, home, monkeypatch):
        monkeypatch.chdir(scratch.project.folder)
        monkeypatch.setenv("TRANSFORMERS_CACHE", ".")
        assert scratch.run("touch", "made").status == 0
