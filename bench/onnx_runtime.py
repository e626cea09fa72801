"""A model's function, exported to ONNX and run by ONNX Runtime."""

import inspect
import logging
import tempfile
import warnings

import onnxruntime
import torch

from bench.program import leaves, modules_of


class _Exported(torch.nn.Module):
    def __init__(self, fn, models):
        super().__init__()
        self.fn, self.models = fn, torch.nn.ModuleList(models)

    def forward(self, inputs):
        return leaves(self.fn(*inputs))


def stand_in(fn, calls):
    """A function of the same tensors, with one session for all the calls."""
    if "cache" in inspect.signature(fn).parameters:
        return _decoder(fn, *calls[0])
    return _session(fn, modules_of(fn), calls)


def _decoder(step, prompt):
    """ONNX has no objects, so a step takes and returns its cache as a list of keys and values."""
    from transformers import DynamicCache

    def flat_step(ids, *past):
        logits, cache = step(ids, DynamicCache(zip(past[::2], past[1::2], strict=True)))
        return logits, [(layer.keys, layer.values) for layer in cache.layers]

    with torch.no_grad():
        past = leaves(flat_step(prompt.new_zeros(1, 5))[1])
    empty = [tensor[..., :0, :] for tensor in past]
    # Neither length is 0 or 1 in the first example, which the exporter would take as constant.
    examples = [(prompt.new_zeros(1, 3), *past), (prompt[:, :1], *empty)]
    run = _session(flat_step, modules_of(step), examples)

    def onnx_step(ids, cache):
        logits, *cache = run(ids, *(cache or empty))
        return logits, cache

    return onnx_step


def _session(fn, models, examples):
    """The extents in which the examples differ are symbolic, and the others are constants."""
    dynamic = [
        {axis: torch.export.Dim.DYNAMIC for axis in _varying_axes(tensors)}
        for tensors in zip(*examples, strict=True)
    ]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    logging.disable(logging.WARNING)  # The exporter's advice would break up the table.
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        module, inputs = _Exported(fn, models).eval(), list(examples[0])
        exported = torch.onnx.export(module, (inputs,), dynamic_shapes=(dynamic,), verbose=False)
    with tempfile.TemporaryDirectory() as folder:
        exported.save(f"{folder}/model.onnx")
        session = onnxruntime.InferenceSession(f"{folder}/model.onnx", options)
    names = [node.name for node in session.get_inputs()]
    torch.set_num_threads(1)  # Or a driver's tensor work would set torch's threads spinning too.

    def run(*tensors):
        feed = {name: tensor.numpy() for name, tensor in zip(names, tensors, strict=True)}
        return [torch.from_numpy(array) for array in session.run(None, feed)]

    return run


def _varying_axes(tensors):
    return [axis for axis in range(tensors[0].ndim) if len({t.shape[axis] for t in tensors}) > 1]
