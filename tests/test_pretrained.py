"""Unmodified pretrained models compile whole and match eager. The first run downloads them."""

import pytest
import torch
import transformers

import dy2st

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = ["A cat sat.", "The quick brown fox jumps over the lazy dog, twice.", "Why?"]


def minilm(sentences):
    inputs = transformers.AutoTokenizer.from_pretrained(MINILM)(
        sentences, padding=True, return_tensors="pt"
    )
    return transformers.AutoModel.from_pretrained(MINILM), inputs


def resnet():
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    pixels = torch.randn(1, 3, 224, 224, generator=torch.Generator().manual_seed(0))
    return model, {"pixel_values": pixels}


def assert_close(got, want):
    assert type(got) is type(want) and list(got) == list(want)
    for name, tensor in want.items():
        torch.testing.assert_close(getattr(got, name), tensor, rtol=1e-3, atol=1e-4)
        assert got[name].stride() == tensor.stride()


@pytest.mark.parametrize(
    "load",
    [lambda: minilm(SENTENCES), lambda: minilm(SENTENCES[:1]), resnet],
    ids=["minilm-padded", "minilm-short", "resnet-50"],
)
@torch.no_grad()
def test_model(load):
    model, inputs = load()
    want = model.eval()(**inputs)

    dy2st.reset()
    assert_close(dy2st.compile(model, fullgraph=True)(**inputs), want)
    whole = dy2st.stats()
    assert whole.runs == whole.exits + 1 and whole.breaks == whole.eager_ops == 0

    with dy2st.enable():
        for _ in range(3):
            model(**inputs)
        before = dy2st.stats()
        got = model(**inputs)
        after = dy2st.stats()
    assert_close(got, want)
    assert after.compiles == before.compiles and after.runs - before.runs == whole.runs
    assert (after.breaks, after.eager_ops) == (before.breaks, before.eager_ops)


@pytest.fixture
def pausing():
    """Otherwise timing would decide which call first compiles what follows a pause."""
    dy2st._core.set_test_switches(pauses_always=True)
    yield
    dy2st._core.set_test_switches()


@pytest.mark.usefixtures("pausing")
@pytest.mark.parametrize("do_sample", [False, True])
def test_generate_compiles_nothing_new_as_its_cache_grows(do_sample):
    torch.manual_seed(0)
    config = transformers.GPT2Config(n_layer=2, n_head=2, n_embd=16, vocab_size=300)
    model, prompt = transformers.GPT2LMHeadModel(config).eval(), torch.tensor([[5, 9, 2]])
    fast, compiles = dy2st.compile(model.generate), []
    dy2st.reset()
    # What follows a pause depends on how many trips are left, and these meet each case.
    for count in (6, 9, 12, 13, 40, 150):
        options = {"max_new_tokens": count, "do_sample": do_sample, "pad_token_id": 0}
        torch.manual_seed(count)
        want = model.generate(prompt, **options)
        torch.manual_seed(count)
        assert torch.equal(fast(prompt, **options), want)
        compiles.append(dy2st.stats().compiles)
    stats = dy2st.stats()
    assert compiles[3] == compiles[5] and stats.eager_ops == 0
    assert stats.runs > 230 // 3  # Up to three of the tokens come between two pauses.
