"""Models from four more fields, with random weights, written with no thought of a compiler."""

import itertools

import torch
import torch.nn.functional as F
from torch import nn

from bench.workloads import sizes

ONNX = True


@sizes(128, power=2)
def cell_unet(side):
    """Microscopy: a U-Net marks the cells in an image."""

    def block(n_in, n_out):
        return nn.Sequential(
            nn.Conv2d(n_in, n_out, 3, padding=1, bias=False),
            nn.BatchNorm2d(n_out),
            nn.ReLU(inplace=True),
            nn.Conv2d(n_out, n_out, 3, padding=1, bias=False),
            nn.BatchNorm2d(n_out),
            nn.ReLU(inplace=True),
        )

    class UNet(nn.Module):
        def __init__(self, widths=(32, 64, 128, 256)):
            super().__init__()
            steps = list(itertools.pairwise(widths))
            self.stem, self.head = block(1, widths[0]), nn.Conv2d(widths[0], 2, 1)
            self.down = nn.ModuleList(block(a, b) for a, b in steps)
            self.grow = nn.ModuleList(nn.ConvTranspose2d(b, a, 2, stride=2) for a, b in steps[::-1])
            self.up = nn.ModuleList(block(b, a) for a, b in steps[::-1])

        def forward(self, image):
            x, skips = self.stem(image), []
            for down in self.down:
                skips.append(x)
                x = down(F.max_pool2d(x, 2))
            for grow, up in zip(self.grow, self.up, strict=True):
                x, skip = grow(x), skips.pop()
                x = F.pad(x, (0, skip.shape[3] - x.shape[3], 0, skip.shape[2] - x.shape[2]))
                x = up(torch.cat([skip, x], dim=1))
            return self.head(x).softmax(dim=1)

    return UNet().eval(), [(torch.randn(1, 1, side, side),)]


@sizes(256)
def click_ranker(batch):
    """Recommendation: scores items by the products of their features' embeddings, as DLRM does."""
    tables, rows, width = 26, 10_000, 32

    def mlp(*widths):
        pairs = itertools.pairwise(widths)
        return nn.Sequential(*(layer for a, b in pairs for layer in (nn.Linear(a, b), nn.ReLU())))

    class Ranker(nn.Module):
        def __init__(self):
            super().__init__()
            self.tables = nn.ModuleList(nn.Embedding(rows, width) for _ in range(tables))
            self.bottom = mlp(13, 512, 256, width)
            self.top = mlp(width + tables * (tables + 1) // 2, 512, 256)
            self.head = nn.Linear(256, 1)
            self.register_buffer("pairs", torch.triu_indices(tables + 1, tables + 1, offset=1))

        def forward(self, counts, categories):
            dense = self.bottom(torch.log1p(counts))
            sparse = [table(categories[:, i]) for i, table in enumerate(self.tables)]
            features = torch.stack([dense, *sparse], dim=1)
            products = torch.bmm(features, features.transpose(1, 2))
            x = torch.cat([dense, products[:, self.pairs[0], self.pairs[1]]], dim=1)
            return torch.sigmoid(self.head(self.top(x))).squeeze(1)

    return Ranker().eval(), [(100 * torch.rand(batch, 13), torch.randint(rows, (batch, tables)))]


@sizes(300)
def speech_recogniser(frames):
    """Speech: convolutions and a two-way LSTM turn a spectrogram into letters' probabilities."""

    class Recogniser(nn.Module):
        def __init__(self, bands=80, width=256, letters=29):
            super().__init__()
            self.front = nn.Sequential(
                nn.Conv1d(bands, width, 11, stride=2, padding=5),
                nn.BatchNorm1d(width),
                nn.Hardtanh(0, 20),
                nn.Conv1d(width, width, 5, padding=2),
                nn.BatchNorm1d(width),
                nn.Hardtanh(0, 20),
            )
            self.lstm = nn.LSTM(width, width, num_layers=2, batch_first=True, bidirectional=True)
            self.head = nn.Sequential(nn.LayerNorm(2 * width), nn.Linear(2 * width, letters))

        def forward(self, spectrogram):
            x, _ = self.lstm(self.front(spectrogram).transpose(1, 2))
            return F.log_softmax(self.head(x), dim=-1)

    return Recogniser().eval(), [(torch.randn(1, 80, frames),)]


@sizes(20, 336)
def load_forecaster(meters, hours):
    """Energy: a transformer over patches of each meter's readings forecasts its next four days."""
    patch, stride, width = 16, 8, 128
    patches = (hours - patch) // stride + 1

    class Forecaster(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed = nn.Linear(patch, width)
            self.position = nn.Parameter(0.02 * torch.randn(patches, width))
            layer = nn.TransformerEncoderLayer(width, 8, 256, activation="gelu", batch_first=True)
            self.encoder = nn.TransformerEncoder(layer, num_layers=3)
            self.head = nn.Linear(patches * width, 96)

        def forward(self, load):
            mean, spread = load.mean(1, keepdim=True), load.std(1, keepdim=True) + 1e-5
            x = ((load - mean) / spread).unfold(1, patch, stride)
            x = self.encoder(self.embed(x) + self.position)
            return self.head(x.flatten(1)) * spread + mean

    daily = torch.sin(torch.arange(hours) * torch.pi / 12)
    return Forecaster().eval(), [(3 + daily + 0.3 * torch.randn(meters, hours),)]
