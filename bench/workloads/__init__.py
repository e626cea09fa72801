"""The benchmark programs. Each module is a set, and each of its public functions is a program.

A program returns `(fn, calls)` or `(fn, calls, driver)`. A contender compiles `fn`, and one timing
runs `fn(*args)`, or `driver(compiled_fn, *args)`, for every `args` in `calls`. Programs run under
`torch.no_grad()` unless their module sets `GRAD = True`. A module that sets `NUMPY = True` runs
without torch, and has Numba as one more peer. One that sets `ONNX = True` can be run by ONNX
Runtime. With `GRAD`, the modules that `fn` closes over are checked against eager's too.
"""

SCALES = {"tenth": 0.1, "usual": 1, "tenfold": 10}
SIZES = (*SCALES, "odd")


def sizes(*usual, power=None, small=None):
    """Has a program take the name of a size, and gives it the extents of that size.

    Doubling every extent multiplies its work by about 2**power; by default each counts once.
    """

    def extents(size):
        if size == "small":
            return [small]
        if size == "odd":
            return [n | 1 for n in usual]
        return [max(1, round(n * SCALES[size] ** (1 / (power or len(usual))))) for n in usual]

    return lambda program: lambda size="usual": program(*extents(size))
