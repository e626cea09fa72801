"""The tables and chart of docs/performance.md: python -m bench.page CHART.svg RUN.json..."""

import json
import sys
from pathlib import Path

from bench.report import duration

COLUMNS = {
    "eager": "Eager",
    "torch.compile": "torch.compile",
    "numba": "Numba",
    "torch.frozen": "Frozen",
    "onnxruntime": "ONNX Runtime",
    "dy2st.compile": "dy2st",
}


def table(programs):
    """Markdown, with a column for each contender that finished any of the programs."""
    shown = [c for c in COLUMNS if any("seconds" in r.get(c, ()) for r in programs.values())]
    heads = [*map(COLUMNS.get, shown), "Ratio", "`enable()`", "Of limit", "Compile"]
    yield f"| Program | {' | '.join(heads)} |"
    yield "| --- |" + " --: |" * len(heads)
    for program, results in programs.items():
        ours = results["dy2st.compile"]
        times = [results.get(contender, {}).get("seconds") for contender in shown]
        cells = [program, *(duration(seconds) if seconds else "–" for seconds in times)]
        cells += [ratio_text(results[way]["ratio"]) for way in ("dy2st.compile", "dy2st.enable")]
        cells += [f"{ours['of_limit']:.0%}", duration(ours["compile_seconds"])]
        yield f"| {' | '.join(cells)} |".replace(" us", " µs")


def ratio_text(ratio):
    return f"{ratio:,.{2 if ratio < 2 else 1 if ratio < 20 else 0}f}x"


def draw(programs, path):
    from matplotlib import pyplot  # Here, so that the table needs no more than the tests have.

    ratios = [results["dy2st.compile"]["ratio"] for results in programs.values()]
    pyplot.rcParams.update({"font.size": 8, "svg.fonttype": "none", "svg.hashsalt": "dy2st"})
    figure, axes = pyplot.subplots(figsize=(8, 0.16 * len(ratios) + 0.6), layout="constrained")
    colours = ["#2a6f97" if ratio >= 1 else "#c1121f" for ratio in ratios]
    bars = axes.barh(list(programs), [ratio - 1 for ratio in ratios], left=1, color=colours)
    axes.bar_label(bars, list(map(ratio_text, ratios)), padding=2)
    axes.set(xscale="log", xlabel="Speed-up over the fastest of eager, torch.compile and Numba")
    axes.set(xlim=(min(*ratios, 1) / 3, max(ratios) * 3), ylim=(len(ratios), -1))
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None} if str(path).endswith(".svg") else None)


def main(chart, *runs):
    programs = {}
    for run in runs:
        programs |= json.loads(Path(run).read_text())["programs"]
    for name in dict.fromkeys(program.split(".")[0] for program in programs):
        own = {p.split(".")[1]: r for p, r in programs.items() if p.startswith(f"{name}.")}
        print(f"### {name}", "", *table(own), "", sep="\n")
    draw(programs, chart)


if __name__ == "__main__":
    main(*sys.argv[1:])
