"""How compile time grows with a model's depth: python -m bench.depth."""

import statistics

import torch
import transformers as hf

import dy2st
from bench.report import duration

LAYERS = (12, 24, 60, 120)
ROUNDS = 5


def bert(layers):
    """BERT-base's widths. The weights are left as they are allocated, since none is looked at."""
    with torch.device("meta"):
        model = hf.BertModel(hf.BertConfig(num_hidden_layers=layers)).eval()
    model.to_empty(device="cpu")
    for buffer in model.buffers():
        buffer.zero_()
    return model


def compile_seconds(model, ids):
    dy2st.reset()
    with torch.no_grad():
        dy2st.compile(model, fullgraph=True)(input_ids=ids)
    return dy2st.stats().compile_seconds


def main():
    ids = torch.randint(30000, (1, 16))
    for layers in LAYERS:
        model = bert(layers)
        seconds = statistics.median(compile_seconds(model, ids) for _ in range(ROUNDS))
        print(f"{layers:3} layers {duration(seconds):>10} {duration(seconds / layers):>10} each")


if __name__ == "__main__":
    main()
