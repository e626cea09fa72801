"""Figures as text."""

import statistics

HEADING = (
    f"{'program':<34}{'contender':<16}{'time':>10}{'ratio':>8}{'limit':>8}{'warm-up':>10}"
    f"{'compile':>10}{'peak':>9}"
)
LEGEND = """\
time     the median over the rounds
ratio    the best of eager's, torch.compile's and Numba's times, divided by this one
limit    the least time that the machine's limits allow, as a share of this one
warm-up  the first three timings together, from a cold start
compile  dy2st.stats().compile_seconds
peak     the most resident memory of the contender's process"""


def duration(seconds):
    for unit, size in (("s", 1), ("ms", 1e-3), ("us", 1e-6)):
        if seconds >= size or unit == "us":
            number = seconds / size
            return f"{number:.{2 if number < 10 else 1 if number < 100 else 0}f} {unit}"


def machine_rows(machine):
    calls = (f"{duration(s)} with {name}" for name, s in machine["empty_call_seconds"].items())
    rates = (
        f"{rate / 1e9:.0f} in {size / 2**20:g} MiB"
        for size, rate in machine["bytes_per_second"][1::2] + machine["bytes_per_second"][-1:]
    )
    yield (
        f"FMA peak     {machine['flops_per_second'] / 1e9:.0f} GFLOP/s in float32; "
        f"threads: {machine['threads']}, lanes: {machine['lanes']}"
    )
    yield f"GB/s         {', '.join(rates)}"
    yield f"empty call   {', '.join(calls)}"


def rows(program, results):
    for index, (contender, result) in enumerate(results.items()):
        label = f"{program if index == 0 else '':<34}{contender:<16}"
        if "error" in result:
            yield f"{label}FAILED: {result['error'].splitlines()[0]}"
            continue
        compiling = duration(result["compile_seconds"]) if "compile_seconds" in result else ""
        share = f"{result['of_limit']:.1%}" if "of_limit" in result else ""
        yield (
            f"{label}{duration(result['seconds']):>10}{result['ratio']:>7.2f}x{share:>8}"
            f"{duration(result['warm_up_seconds']):>10}{compiling:>10}"
            f"{result['peak_bytes'] / 2**20:>5.0f} MiB  {_remarks(result)}"
        ).rstrip()


def _remarks(result):
    if limit := result.get("limit"):
        return f"limit: {duration(limit['seconds'])}, by {limit['binding']}"
    if result.get("runs_per_timing") == 0:
        return "ran no compiled code"
    counts = {name: result.get(f"{name}_per_timing") for name in ("breaks", "eager_ops", "exits")}
    if result.get("compiles", 0) > 1:
        counts[f"compiles by call {result['last_compiling_call']}"] = result["compiles"]
    counts["compiles while timed"] = result.get("compiles_while_timed")
    return ", ".join(f"{count} {name.replace('_', ' ')}" for name, count in counts.items() if count)


def means(programs):
    """For each set and contender, the geometric mean ratio over the programs that it finished."""
    ratios = {}
    for program, results in programs.items():
        for contender, result in results.items():
            by_contender = ratios.setdefault(program.split(".")[0], {})
            by_contender.setdefault(contender, []).append(result.get("ratio"))
    return {
        set_name: {contender: _mean(values) for contender, values in by_contender.items()}
        for set_name, by_contender in ratios.items()
    }


def _mean(ratios):
    finished = [ratio for ratio in ratios if ratio is not None]
    mean = statistics.geometric_mean(finished) if finished else None
    return {"ratio": mean, "finished": len(finished), "programs": len(ratios)}


def mean_rows(sets):
    for set_name, by_contender in sets.items():
        for index, (contender, mean) in enumerate(by_contender.items()):
            label = f"{set_name}, geometric mean" if index == 0 else ""
            ratio = f"{mean['ratio']:.2f}x" if mean["finished"] else "-"
            count = f"{mean['finished']} of {mean['programs']} programs"
            yield f"{label:<34}{contender:<16}{ratio:>18}  {count}"
