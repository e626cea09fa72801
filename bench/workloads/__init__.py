"""The benchmark programs. Each module is a set, and each of its public functions is a program.

A program returns `(fn, calls)` or `(fn, calls, driver)`. A contender compiles `fn`, and one timing
runs `fn(*args)`, or `driver(compiled_fn, *args)`, for every `args` in `calls`. Programs run under
`torch.no_grad()` unless their module sets `GRAD = True`, and `dy2st.compile` is given
`fullgraph=True` if it sets `FULLGRAPH = True`. A module that sets `NUMPY = True` runs without
torch, and has Numba as one more peer. With `GRAD`, the modules that `fn` closes over are checked
against eager's too.
"""


def sizes(**values):
    """Has a program take the name of a size, and gives it that size's value."""
    return lambda program: lambda size="usual": program(values[size])
