"""Time the benchmark programs under eager, torch.compile, Numba and dy2st."""

import argparse
import ast
import dataclasses
import functools
import json
import os
import platform
import re
import subprocess
import sys
import time
from pathlib import Path

from bench import limits, report
from bench.contest import CONTENDERS, ON_REQUEST, ScalarInductor, Settings, contest
from bench.scripts import script_contest
from bench.workloads import SIZES

HERE = Path(__file__).parent
SETS = (
    "small",
    "realtime",
    "control",
    "fields",
    "fusion",
    "bulk",
    "models",
    "networks",
    "architectures",
    "pretrained",
    "dynamic",
    "training",
    "learning",
    "finetuning",
    "arrays",
    "science",
)


def statements(path):
    """Read without importing the libraries that they use."""
    return ast.parse(path.read_text()).body


def public_functions(path):
    """Each one's decorators, by its name."""
    return {
        node.name: node.decorator_list
        for node in statements(path)
        if isinstance(node, ast.FunctionDef) and not node.name.startswith("_")
    }


def sizes_given_by(decorators):
    if not decorators:
        return ["usual"]
    return [*SIZES, *(k.arg for k in decorators[0].keywords if k.arg == "small")]


def all_programs(size):
    return [
        f"{set_name}.{name}"
        for set_name in SETS
        for name, decorators in public_functions(HERE / "workloads" / f"{set_name}.py").items()
        if size in sizes_given_by(decorators)
    ]


def settings_for(program, settings):
    """Without the contenders that do not apply to this program or this device."""
    set_name, name = program.split(".")
    lines = set(map(ast.unparse, statements(HERE / "workloads" / f"{set_name}.py")))
    fits = {
        "jax.jit": name in public_functions(HERE / "rewrites.py"),
        "numba": "NUMPY = True" in lines,
        "onnxruntime": "ONNX = True" in lines and settings.device == "cpu",
        "reduce-overhead": settings.device == "cuda",
    }
    contenders = [contender for contender in settings.contenders if fits.get(contender, True)]
    return dataclasses.replace(settings, contenders=contenders)


def positive(kind):
    def parse(text):
        if not (number := kind(text)) > 0:
            raise argparse.ArgumentTypeError(f"{text} is not positive")
        return number

    parse.__name__ = kind.__name__  # argparse names it in its errors.
    return parse


def parse_arguments(argv):
    parser = argparse.ArgumentParser(
        "./dev bench",
        description=__doc__,
        epilog=report.LEGEND,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help=f"programs, or sets: {', '.join(SETS)}")
    add("--skip", nargs="+", default=[], metavar="NAME", help="programs or sets to leave out")
    add("--list", action="store_true", help="list the chosen programs, and stop")
    add("-c", "--contenders", nargs="+", choices=CONTENDERS, metavar="CONTENDER",
        help=f"of {', '.join(CONTENDERS)}; eager always runs, "
             f"and the last {len(ON_REQUEST)} run only if named")  # fmt: skip
    add("--as-script", action="store_true",
        help="in their place, compare `python` and `python -m dy2st` on a script")  # fmt: skip
    add("--size", choices=(*SIZES, "small"),
        help="leaves out the programs that lack it; default: %(default)s")  # fmt: skip
    add("--transposed", action="store_true", help="swap each argument's last two axes in memory")
    add("--float64", action="store_true", help="make it torch's default dtype")
    add("--threads", type=positive(int), help="default: each library's own choice")
    add("--avx2", action="store_true", help="keep the contenders from using AVX-512")
    add("--device", choices=("cpu", "cuda"), help="torch's default one; default: %(default)s")
    add("--no-limits", action="store_true", help="do not measure the machine's limits")
    add("--rounds", type=positive(int), help="default: %(default)s")
    add("--round-seconds", type=positive(float), help="default: %(default)s")
    add("--compile-limit", type=positive(float), help="in seconds; default: %(default)s")
    add("--inductor-cache", type=os.path.abspath, metavar="FOLDER",
        help="keep torch.compile's cache here; its warm-up is then not cold")  # fmt: skip
    add("--output", type=Path, help="the JSON file; default: bench/results/TIME.json")
    parser.set_defaults(**dataclasses.asdict(Settings()))
    arguments = parser.parse_args(argv)

    if arguments.as_script and arguments.device != "cpu":
        parser.error("--as-script does not wait for a GPU, so it cannot time --device cuda")

    known = all_programs("usual")

    def chosen(names):
        programs = []
        for name in names:
            matches = [p for p in known if name in (p, *p.split("."))]
            programs += matches or parser.error(f"no program or set is named {name!r}; see --list")
        return dict.fromkeys(programs)

    wanted = set(all_programs(arguments.size)) - set(chosen(arguments.skip))
    arguments.programs = [p for p in chosen(arguments.names or SETS) if p in wanted]
    return arguments


def show_progress(text):
    if sys.stderr.isatty():
        print(f"\r\033[K{text}", end="", file=sys.stderr, flush=True)


def processor():
    name = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return name[1] if name else platform.machine()


def main(argv=None):
    """The exit status is 1 if eager or dy2st failed, and 2 if no report would be fair."""
    arguments = parse_arguments(argv)
    if arguments.list:
        print(*arguments.programs, sep="\n")
        return 0
    settings = Settings(
        **{f.name: getattr(arguments, f.name) for f in dataclasses.fields(Settings)}
    )
    output = arguments.output or HERE / "results" / time.strftime("%Y%m%d-%H%M%S.json")
    output.parent.mkdir(parents=True, exist_ok=True)
    machine = None
    if settings.device == "cpu" and not (arguments.no_limits or arguments.as_script):
        try:
            machine = limits.measure(settings)
            print(*report.machine_rows(machine), "", sep="\n")
        except (OSError, subprocess.CalledProcessError) as error:
            print(f"Going on without the machine's limits: {error}", file=sys.stderr)
    compare = script_contest if arguments.as_script else functools.partial(contest, machine=machine)
    programs = {}
    record = {
        "processor": processor(),
        "python": platform.python_version(),
        "isa_cap": os.environ.get("DY2ST_ISA"),
        "settings": dataclasses.asdict(settings),
        "machine": machine,
        "programs": programs,
    }

    print(report.HEADING, flush=True)
    for number, program in enumerate(arguments.programs, 1):
        label = f"[{number}/{len(arguments.programs)}] {program}"
        try:
            programs[program] = compare(
                program,
                settings_for(program, settings),
                lambda stage, label=label: show_progress(f"{label}: {stage}"),
            )
        except ScalarInductor as refusal:
            print(f"\nRefusing to report: {refusal}", file=sys.stderr)
            return 2
        show_progress("")
        print(*report.rows(program, programs[program]), sep="\n", flush=True)
        output.write_text(json.dumps({**record, "sets": report.means(programs)}, indent=1) + "\n")
    print("", *report.mean_rows(report.means(programs)), f"\nWritten to {output}", sep="\n")
    return int(
        any(
            "error" in result and contender.startswith(("eager", "dy2st"))
            for results in programs.values()
            for contender, result in results.items()
        )
    )


if __name__ == "__main__":
    sys.exit(main())
