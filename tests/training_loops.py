"""Training loops as people write them. Each gives what it logged, and the model."""

import copy
import math

import torch
import torch.nn.functional as F
import transformers
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def classifier():
    return nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Dropout(0.2), nn.Linear(16, 3))


def loader(size=40):
    data = TensorDataset(torch.randn(size, 6), torch.randint(3, (size,)))
    return DataLoader(data, batch_size=8, shuffle=True)


def epochs():
    model, batches, log = classifier(), loader(44), []
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
    criterion = nn.CrossEntropyLoss()
    for epoch in range(3):
        model.train()
        total, right = 0.0, 0
        for x, y in batches:
            optimizer.zero_grad()
            logits = model(x)
            loss = criterion(logits, y)
            loss.backward()
            optimizer.step()
            total += loss.item() * x.size(0)
            right += (logits.argmax(1) == y).sum().item()
        schedule.step()
        log.append((epoch, total, right))
    return log, model


def accumulation():
    model, log = classifier(), []
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for i, (x, y) in enumerate(loader(96)):
        loss = F.cross_entropy(model(x), y) / 3
        loss.backward()
        if (i + 1) % 3 == 0:
            log.append(nn.utils.clip_grad_norm_(model.parameters(), 0.5).item())
            optimizer.step()
            optimizer.zero_grad(set_to_none=False)
    return log, model


def moving_average():
    model = classifier()
    average = copy.deepcopy(model)
    stock = torch.optim.swa_utils.AveragedModel(
        model, multi_avg_fn=torch.optim.swa_utils.get_ema_multi_avg_fn(0.9)
    )
    optimizer = torch.optim.RMSprop(model.parameters())
    for x, y in loader(64):
        model.zero_grad()
        F.cross_entropy(model(x), y).backward()
        optimizer.step()
        stock.update_parameters(model)
        with torch.no_grad():
            for kept, weight in zip(average.parameters(), model.parameters(), strict=True):
                kept.mul_(0.9).add_(weight.data, alpha=0.1)
    return [], nn.ModuleList([average, stock])


def adversarial():
    maker = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 6))
    judge = nn.Sequential(nn.Linear(6, 16), nn.LeakyReLU(0.2), nn.Linear(16, 1))
    of_maker, of_judge = (torch.optim.Adam(x.parameters(), 0.01) for x in (maker, judge))
    criterion, log = nn.BCEWithLogitsLoss(), []
    for real, _ in loader(64):
        ones = torch.ones(len(real), 1)
        fake = maker(torch.randn(len(real), 4))
        of_judge.zero_grad()
        doubt = criterion(judge(real), ones) + criterion(judge(fake.detach()), 1 - ones)
        doubt.backward()
        of_judge.step()
        of_maker.zero_grad()
        loss = criterion(judge(fake), ones)
        loss.backward()
        of_maker.step()
        log.append((doubt.item(), loss.item()))
    return log, nn.ModuleList([maker, judge])


def mixed_precision():
    model, log = classifier(), []
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    for x, y in loader(64):
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16):
            loss = F.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        log.append(loss.item())
    return log, model


def by_hand():
    model, log = nn.Linear(6, 3), []
    x, y = torch.randn(16, 6), torch.randn(16, 3)
    for _ in range(12):
        loss = (model(x) - y).pow(2).mean()
        loss.backward()
        with torch.no_grad():
            for weight in model.parameters():
                weight -= 0.1 * weight.grad
                weight.grad.zero_()
        log.append(loss.item())
    return log, model


def fine_tune(model, batches):
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5, weight_decay=0.01)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, 3, len(batches))
    log = []
    model.train()
    for batch in batches:
        loss = model(**batch).loss
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        log.append(loss.item())
    return log, model


def small_distilbert():
    config = transformers.DistilBertConfig(
        vocab_size=50, dim=16, hidden_dim=32, n_layers=1, n_heads=2
    )
    batches = []
    for _ in range(8):
        mask = (torch.arange(6) < torch.tensor([[6], [4], [3]])).long()
        tokens = torch.randint(1, 50, (3, 6)) * mask
        batches.append({"input_ids": tokens, "attention_mask": mask, "labels": tokens[:, 0] % 2})
    return fine_tune(transformers.DistilBertForSequenceClassification(config), batches)


def with_own_schedule():
    model, log = nn.Linear(6, 3), []
    optimizer, batches = torch.optim.AdamW(model.parameters()), list(loader(160))
    for step in range(len(batches)):
        for group in optimizer.param_groups:
            group["lr"] = max(1e-4, 0.01 * (1 + math.cos(math.pi * step / 40)))
        x, y = batches[step]
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        for weight in model.parameters():
            weight.data *= 0.99
        log.append(loss.item())
    return log, model


def until_it_is_good():
    model, best, saved = nn.Linear(6, 3), math.inf, []
    optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
    for x, y in loader(160):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x + y[:, None]), y)
        loss.backward()
        if not torch.isfinite(loss):
            raise FloatingPointError
        optimizer.step()
        if loss.item() < best:
            best = loss.item()
            saved.append(copy.deepcopy(model.bias.data))
        if best < 0.1:
            break
    return saved, model
