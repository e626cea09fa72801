"""The benchmark programs. Each module is a set, and each of its public functions is a program.

A program returns `(fn, calls)` or `(fn, calls, driver)`. A contender compiles `fn`, and one timing
runs `fn(*args)`, or `driver(compiled_fn, *args)`, for every `args` in `calls`. Programs run under
`torch.no_grad()` unless their module sets `GRAD = True`, and `dy2st.compile` is given
`fullgraph=True` if it sets `FULLGRAPH = True`.
"""
