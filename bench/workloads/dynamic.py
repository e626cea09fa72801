"""Published models whose shapes change from call to call. The first run downloads them."""

import itertools
import random

import torch
import transformers as hf

# Each generates more than the one before, so it meets cache lengths that are new.
_PROMPTS = {
    "The ferry leaves at dawn, and": 8,
    "A tracing compiler records what a program does, so that it can": 24,
}


def _distilgpt2(**options):
    name = "distilbert/distilgpt2"
    tokenizer = hf.AutoTokenizer.from_pretrained(name)
    model = hf.AutoModelForCausalLM.from_pretrained(name).eval()

    def complete(generate, inputs, count):
        torch.default_generator.manual_seed(0)
        return generate(
            **inputs, max_new_tokens=count, pad_token_id=tokenizer.eos_token_id, **options
        )

    calls = [(tokenizer(text, return_tensors="pt"), count) for text, count in _PROMPTS.items()]
    return model.generate, calls, complete


def distilgpt2_greedy():
    return _distilgpt2(do_sample=False)


def distilgpt2_sampled():
    return _distilgpt2(do_sample=True)


def minilm_200_shapes():
    """A BERT model, over padded batches of which no two have the same shape."""
    model = hf.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2").eval()

    def embed(ids, mask):
        return model(input_ids=ids, attention_mask=mask).last_hidden_state[:, 0]

    def batch(size, length):
        lengths = torch.randint(length // 2, length + 1, (size, 1))
        lengths[0] = length
        mask = (torch.arange(length) < lengths).long()
        return torch.randint(1000, 30000, (size, length)) * mask, mask

    shapes = random.Random(0).sample(list(itertools.product(range(1, 7), range(4, 44))), 200)
    return embed, [batch(*shape) for shape in shapes]
