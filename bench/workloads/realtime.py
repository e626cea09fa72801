"""Small tensors in four more fields, written with no thought of a compiler."""

import torch
import torch.nn.functional as F
from torch import distributions

from bench.workloads import sizes


@sizes(12)
def drone_attitude(drones):
    """Flight control: a step of Mahony's filter, from each drone's gyroscope and accelerometer."""

    def multiply(p, q):
        w = p[:, :1] * q[:, :1] - (p[:, 1:] * q[:, 1:]).sum(-1, keepdim=True)
        v = p[:, :1] * q[:, 1:] + q[:, :1] * p[:, 1:] + torch.linalg.cross(p[:, 1:], q[:, 1:])
        return torch.cat([w, v], dim=-1)

    def update(attitude, drift, gyro, acceleration, dt=0.002):
        w, x, y, z = attitude.unbind(-1)
        up = torch.stack([2 * (x * z - w * y), 2 * (w * x + y * z), 1 - 2 * (x * x + y * y)], -1)
        error = torch.linalg.cross(F.normalize(acceleration, dim=-1), up)
        drift = drift + 0.1 * error * dt
        rate = F.pad(gyro + 2.0 * error + drift, (1, 0))
        return F.normalize(attitude + 0.5 * dt * multiply(attitude, rate), dim=-1), drift

    attitude = F.normalize(torch.randn(drones, 4), dim=-1)
    acceleration = torch.randn(drones, 3) + torch.tensor([0.0, 0.0, 9.81])
    return update, [(attitude, torch.zeros(drones, 3), torch.randn(drones, 3), acceleration)]


@sizes(20, 12, power=3)
def advert_bandit(adverts, features):
    """Advertising: picks the three adverts with the highest upper bounds on their click rates."""
    history = torch.randn(adverts, 50, features)
    inverse = torch.linalg.inv(history.mT @ history + torch.eye(features))
    rewards = (history * (torch.rand(adverts, 50, 1) < 0.2)).sum(1)

    def choose(visitor, budget, alpha=0.5):
        theta = torch.bmm(inverse, rewards.unsqueeze(-1)).squeeze(-1)
        variance = torch.einsum("i,aij,j->a", visitor, inverse, visitor)
        bound = theta @ visitor + alpha * variance.sqrt()
        best = bound.masked_fill(budget <= 0, float("-inf")).topk(3)
        return best.indices, best.values

    return choose, [(torch.randn(features), torch.rand(adverts) - 0.1)]


@sizes(120, 8, power=1)
def trial_posterior(patients, clinics):
    """Statistics: the log density of a hierarchical model of a drug trial, for a sampler."""
    clinic, dose = torch.randint(clinics, (patients,)), torch.rand(patients)
    recovered = torch.bernoulli(torch.sigmoid(2 * dose - 1))

    def log_density(parameters):
        effect, mean, log_spread, offsets = *parameters[:3], parameters[3:]
        spread = log_spread.exp()
        prior = distributions.Normal(0.0, 2.5).log_prob(parameters[:2]).sum()
        prior += distributions.HalfCauchy(1.0).log_prob(spread) + log_spread
        prior += distributions.Normal(mean, spread).log_prob(offsets).sum()
        outcome = distributions.Bernoulli(logits=offsets[clinic] + effect * dose)
        return prior + outcome.log_prob(recovered).sum()

    return log_density, [(0.5 * torch.randn(3 + clinics),)]


@sizes(256)
def noise_suppressor(samples):
    """Audio: cleans one stereo frame with a Wiener gain, and updates its estimate of the noise."""
    window = torch.hann_window(samples).sqrt()

    def clean(frame, noise, last_gain):
        spectrum = torch.fft.rfft(frame * window)
        power = spectrum.abs().square()
        noise = torch.where(power < 3 * noise, 0.95 * noise + 0.05 * power, noise)
        snr = (power / (noise + 1e-10) - 1).clamp_min(0)
        gain = 0.6 * last_gain + 0.4 * (snr / (1 + snr)).clamp(0.1, 1.0)
        return torch.fft.irfft(spectrum * gain, n=samples) * window, noise, gain

    frame = torch.sin(0.2 * torch.arange(samples)) + 0.1 * torch.randn(2, samples)
    bins = samples // 2 + 1
    return clean, [(frame, torch.full((2, bins), 0.005 * samples), torch.ones(2, bins))]
