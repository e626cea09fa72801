"""An Entry in a process of its own, so that it starts cold and can crash or hang alone."""

import contextlib
import ctypes
import multiprocessing
import os
import signal
import traceback

EXIT_SECONDS = 5
PR_SET_PDEATHSIG = 1


class Failure(Exception):
    """The entry raised, died or ran out of time."""


class Worker:
    def __init__(self, arguments, environment):
        """`arguments` are the Entry's."""
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, arguments, environment))
        self._process.start()
        theirs.close()

    def call(self, method, *args, limit=None):
        """Call a method of the Entry, and wait `limit` seconds at most."""
        try:
            self._pipe.send((method, args))
            if not self._pipe.poll(limit):
                self._kill()
                raise Failure(f"not finished after {limit:g} s")
            error, answer = self._pipe.recv()
        except (EOFError, ConnectionError):
            self._process.join()
            raise Failure(f"died with status {self._process.exitcode}") from None
        if error:
            raise Failure(error)
        return answer

    def close(self):
        self._pipe.close()
        self._process.join(EXIT_SECONDS)
        self._kill()

    def _kill(self):
        # The whole group, since torch.compile starts processes of its own.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._process.join()


def variables_with(environment):
    # Some machines set these two, which slow NumPy.
    unwanted = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
    return {name: value for name, value in os.environ.items() if name not in unwanted} | environment


def _serve(pipe, arguments, environment):
    os.setsid()
    # Signals for the run now miss this process, and a busy worker would not see its pipe close.
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    variables = variables_with(environment)
    os.environ.clear()
    os.environ.update(variables)
    from bench.entry import Entry  # After the environment, which libraries read as they load.

    entry = None
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            method, args = pipe.recv()
            try:
                entry = entry or Entry(*arguments)
                reply = None, getattr(entry, method)(*args)
            except Exception as error:
                reply = "".join(traceback.format_exception_only(error)).strip(), None
            pipe.send(reply)
