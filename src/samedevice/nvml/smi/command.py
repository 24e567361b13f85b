"""Reading the command line of `nvidia-smi`, and answering it."""

import argparse
import contextlib
import os
import shutil
import signal
import sys
import time
from typing import NoReturn

from samedevice import variables
from samedevice.model.report import ExitStatus
from samedevice.nvml import machine
from samedevice.nvml.machine import Gpu, Machine
from samedevice.nvml.smi import details, endings, queries, table, topology
from samedevice.runtime import children, limits
from samedevice.runtime.journal import journal

_COMMAND_NOT_FOUND = 127


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise endings.Unsupported(message)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser("nvidia-smi", description="Describes samedevice's virtual GPUs.", allow_abbrev=False)
    parser.add_argument("subcommand", nargs="?", metavar="topo")
    for flags in ("-L --list-gpus", "-q -a --query", "-x --xml-format", "-m --matrix", "--version"):
        parser.add_argument(*flags.split(), action="store_true")
    for flags in (
        "-i --id",
        "-d --display",
        "-f --filename",
        "--query-gpu",
        "--query-compute-apps",
        "--format",
    ):
        parser.add_argument(*flags.split())
    parser.add_argument("-l", "--loop", nargs="?", const=5, type=int)
    parser.add_argument("-lms", "--loop-ms", nargs="?", const=5000, type=int)
    return parser


def main(words: list[str]) -> int:
    for number in (signal.SIGPIPE, signal.SIGINT):  # `| head` and Ctrl-C end it quietly
        signal.signal(number, signal.SIG_DFL)
    if not os.path.isdir(os.environ.get(variables.RUN_FOLDER, "")):
        return _run_real_tool(words)
    try:
        options, unknown = _parser().parse_known_args(words)
        if unknown:
            raise endings.Unsupported(f"the option {unknown[0]}")
        _answer_as_often_as_asked(options)
    except endings.Refused as refused:
        print(refused)
        return refused.status
    except endings.Unsupported as unsupported:
        journal.attach(children.inherited_run()[0])
        limit = limits.cannot_simulate(f"`nvidia-smi {' '.join(words)}` ({unsupported})")
        print(limit, file=sys.stderr)
        return ExitStatus.CANNOT_SIMULATE
    return 0


def _run_real_tool(words: list[str]) -> int:
    """For a process that has left the run, and kept its PATH."""
    if real := shutil.which("nvidia-smi", path=children.environment_outside(os.environ).get("PATH")):
        os.execv(real, [real, *words])
    print("nvidia-smi: command not found", file=sys.stderr)
    return _COMMAND_NOT_FOUND


def _answer_as_often_as_asked(options: argparse.Namespace) -> None:
    folder, settings = children.inherited_run()
    pause = options.loop or (options.loop_ms or 0) / 1000
    lines = _answer(options, Machine(folder, settings), is_first=True)
    with open(options.filename, "w") if options.filename else contextlib.nullcontext(sys.stdout) as output:
        while True:
            output.writelines(f"{line}\n" for line in lines)
            output.flush()
            time.sleep(pause)
            if not (pause and folder.is_dir()):  # a monitor that nobody has stopped ends with the run
                return
            lines = _answer(options, Machine(folder, settings), is_first=False)


def _answer(options: argparse.Namespace, now: Machine, *, is_first: bool) -> list[str]:
    gpus = _chosen(options.id, now)
    if options.subcommand or options.matrix:
        if not (options.subcommand == "topo" and options.matrix):
            raise endings.Unsupported("its only subcommand here is `topo -m`")
        return topology.lines(gpus)
    if options.version:
        return _versions()
    if options.list_gpus:
        return [f"GPU {gpu.index}: {gpu.card.name} (UUID: {gpu.uuid})" for gpu in gpus]
    if options.query_gpu is not None:
        return queries.of_gpus(gpus, options.query_gpu, queries.style(options.format, is_first))
    if options.query_compute_apps is not None:
        return queries.of_processes(gpus, options.query_compute_apps, queries.style(options.format, is_first))
    if options.format or (options.display and options.xml_format):
        raise endings.Refused(endings.INVALID_COMBINATION)
    if options.query:
        return details.as_xml(gpus) if options.xml_format else details.as_text(gpus, options.display)
    if options.display or options.xml_format:
        raise endings.Refused(endings.INVALID_COMBINATION)
    return table.lines(gpus)


def _chosen(names: str | None, now: Machine) -> list[Gpu]:
    if names is None:
        return now.gpus
    found = [now.gpu_named(name.strip()) for name in names.split(",")]
    if None in found:
        raise endings.Refused("No devices were found", endings.NOT_FOUND)
    return list(filter(None, found))


def _versions() -> list[str]:
    return [
        f"NVIDIA-SMI version  : {machine.DRIVER_VERSION}",
        f"NVML version        : {machine.DRIVER_VERSION.rpartition('.')[0]}",
        f"DRIVER version      : {machine.DRIVER_VERSION}",
        "CUDA Version        : {}.{}".format(*machine.CUDA_VERSION),
    ]
