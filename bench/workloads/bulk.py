"""Large tensors in four more fields, written with no thought of a compiler."""

import torch
import torch.nn.functional as F

from bench.workloads import sizes


@sizes(720, 1280)
def colour_grading(height, width):
    """Photography: exposes, balances, saturates and tone-maps a frame of 8-bit sRGB pixels."""
    balance, luma = torch.tensor([1.08, 1.0, 0.91]), torch.tensor([0.2126, 0.7152, 0.0722])

    def grade(pixels, stops, saturation):
        x = pixels / 255
        x = torch.where(x <= 0.04045, x / 12.92, ((x + 0.055) / 1.055) ** 2.4)
        x = x * balance * 2**stops
        grey = (x * luma).sum(-1, keepdim=True)
        x = (grey + saturation * (x - grey)).clamp(min=0)
        x = x / (1 + grey)
        x = torch.where(x <= 0.0031308, 12.92 * x, 1.055 * x ** (1 / 2.4) - 0.055)
        return x.clamp(0, 1)

    return grade, [(torch.randint(256, (height, width, 3), dtype=torch.uint8), 0.7, 1.2)]


@sizes(180, 360)
def heat_stress(latitudes, longitudes):
    """Climate: a month's humidex on a global grid, as a peak map and a daily mean over land."""

    def summarise(kelvin, humidity, land, latitude):
        celsius = kelvin - 273.15
        vapour = humidity * 6.112 * torch.exp(17.62 * celsius / (243.12 + celsius))
        humidex = celsius + 5 / 9 * (vapour - 10)
        excess = (humidex - 30).relu().sum(dim=0)
        area = torch.cos(torch.deg2rad(latitude))[:, None] * land
        daily = (humidex * area).sum(dim=(1, 2)) / area.sum()
        return humidex.amax(dim=0), excess, daily

    latitude = torch.linspace(-89.5, 89.5, latitudes)
    kelvin = 303 - 0.5 * latitude.abs()[:, None] + 4 * torch.randn(31, latitudes, longitudes)
    land = torch.rand(latitudes, longitudes) < 0.3
    return summarise, [(kelvin, torch.rand_like(kelvin), land, latitude)]


@sizes(1500, 2000)
def gene_expression(cells, genes):
    """Genomics: normalises single cells' read counts, and scales each gene to unit variance."""

    def normalise(counts):
        depth = counts.sum(dim=1, keepdim=True)
        x = torch.log1p(counts / depth * 1e4)
        mean, spread = x.mean(dim=0), x.std(dim=0)
        detected = (counts > 0).float().mean(dim=0)
        return ((x - mean) / (spread + 1e-8)).clamp(max=10), detected

    return normalise, [(torch.poisson(3 * torch.rand(cells, 1) * torch.rand(genes) + 0.1),)]


@sizes(48, 80, power=3)
def organ_overlap(slices, side):
    """Radiology: the soft Dice score of each organ in two scans, and how unsure each voxel is."""

    def score(logits, labels):
        p = logits.softmax(dim=1)
        truth = F.one_hot(labels, logits.shape[1]).permute(0, 4, 1, 2, 3).to(p.dtype)
        voxels = (2, 3, 4)
        dice = (2 * (p * truth).sum(voxels) + 1) / (p.sum(voxels) + truth.sum(voxels) + 1)
        return dice, -(p * torch.log(p + 1e-8)).sum(dim=1)

    shape = slices, side, side
    return score, [(torch.randn(2, 5, *shape), torch.randint(5, (2, *shape)))]
