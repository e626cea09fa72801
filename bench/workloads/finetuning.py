"""Training a published model further. The first run downloads its weights."""

import torch
import transformers as hf

from bench.workloads.pretrained import SENTENCES

GRAD = True


def distilbert_classifier():
    name = "distilbert/distilbert-base-uncased"
    batch = hf.AutoTokenizer.from_pretrained(name)(SENTENCES, padding=True, return_tensors="pt")
    model = hf.AutoModelForSequenceClassification.from_pretrained(name, num_labels=2).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-5, weight_decay=0.01)
    schedule = hf.get_linear_schedule_with_warmup(optimizer, 2, 1000)

    def step(ids, mask, labels):
        loss = model(input_ids=ids, attention_mask=mask, labels=labels).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        return loss.detach()

    labels = torch.arange(len(SENTENCES)) % 2
    return step, [(batch["input_ids"], batch["attention_mask"], labels)]
