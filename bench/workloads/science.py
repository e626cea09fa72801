"""More NumPy programs, written as their users would."""

import math

import numpy as np

from bench.workloads import sizes

NUMPY = True


@sizes(600, power=2, small=32)
def wave_equation(n):
    def propagate(u, courant, steps):
        previous = u.copy()
        for _ in range(steps):
            laplacian = (
                np.roll(u, 1, axis=0)
                + np.roll(u, -1, axis=0)
                + np.roll(u, 1, axis=1)
                + np.roll(u, -1, axis=1)
                - 4 * u
            )
            u, previous = 2 * u - previous + courant**2 * laplacian, u
        return u

    x = np.linspace(-1, 1, n)
    return propagate, [(np.exp(-30 * (x[:, None] ** 2 + x**2)), 0.5, 30)]


@sizes(700, power=2, small=32)
def game_of_life(n):
    def evolve(board, generations):
        for _ in range(generations):
            padded = np.pad(board, 1)
            neighbours = np.zeros_like(board)
            for i in range(3):
                for j in range(3):
                    if (i, j) != (1, 1):
                        neighbours += padded[i : i + board.shape[0], j : j + board.shape[1]]
            board = ((neighbours == 3) | ((board == 1) & (neighbours == 2))).astype(np.uint8)
        return board

    return evolve, [((np.random.rand(n, n) < 0.3).astype(np.uint8), 20)]


@sizes(120, power=2, small=12)
def gauss_seidel(n):
    def relax(source, omega, tolerance, most_sweeps):
        rows, columns = source.shape
        u = np.zeros((rows, columns))
        for _ in range(most_sweeps):
            worst = 0.0
            for i in range(1, rows - 1):
                for j in range(1, columns - 1):
                    around = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
                    change = omega * ((around - source[i, j]) / 4 - u[i, j])
                    u[i, j] += change
                    worst = max(worst, abs(change))
            if worst < tolerance:
                break
        return u

    return relax, [(np.random.randn(n, n), 1.5, 1e-6, 5)]


@sizes(200_000, small=100)
def burgers_upwind(n):
    def advance(u, dx, viscosity, steps):
        u, elapsed = u.copy(), 0.0
        for _ in range(steps):
            dt = 0.2 * dx / np.abs(u).max()
            slope = np.diff(u) / dx
            upwind = np.where(u[1:-1] > 0, slope[:-1], slope[1:])
            u[1:-1] += dt * (viscosity * np.diff(slope) / dx - u[1:-1] * upwind)
            u[0], u[-1] = u[-2], u[1]
            elapsed += dt
        return u, elapsed

    return advance, [(np.sin(np.linspace(0, 2 * np.pi, n)) + 0.3, 1 / n, 0.1 / n, 40)]


def _positive_definite(n):
    a = np.random.randn(n, n)
    return a @ a.T / n + 0.1 * np.eye(n)


@sizes(200, power=2, small=12)
def cholesky_by_loops(n):
    def factor(a):
        lower = np.zeros_like(a)
        for i in range(len(a)):
            for j in range(i + 1):
                rest = a[i, j] - np.dot(lower[i, :j], lower[j, :j])
                lower[i, j] = math.sqrt(rest) if i == j else rest / lower[j, j]
        return lower

    return factor, [(_positive_definite(n),)]


@sizes(300, power=3, small=12)
def lu_with_pivoting(n):
    def factor(a):
        a = a.copy()
        order = np.arange(len(a))
        for k in range(len(a) - 1):
            pivot = k + np.argmax(np.abs(a[k:, k]))
            if pivot != k:
                a[[k, pivot]] = a[[pivot, k]]
                order[k], order[pivot] = order[pivot], order[k]
            a[k + 1 :, k] /= a[k, k]
            a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
        return a, order

    return factor, [(np.random.randn(n, n),)]


@sizes(1000, power=2, small=30)
def conjugate_gradient(n):
    def solve(a, b, tolerance):
        x = np.zeros_like(b)
        r = b - a @ x
        p = r.copy()
        squared = r @ r
        while np.linalg.norm(r) > tolerance:
            ap = a @ p
            alpha = squared / (p @ ap)
            x += alpha * p
            r -= alpha * ap
            previous, squared = squared, r @ r
            p = r + squared / previous * p
        return x

    return solve, [(_positive_definite(n), np.random.randn(n), 1e-8)]


@sizes(400, power=2, small=20)
def edit_distance(n):
    def distance(a, b):
        table = np.zeros((len(a) + 1, len(b) + 1), dtype=np.int32)
        table[:, 0] = np.arange(len(a) + 1)
        table[0, :] = np.arange(len(b) + 1)
        for i in range(1, len(a) + 1):
            for j in range(1, len(b) + 1):
                if a[i - 1] == b[j - 1]:
                    table[i, j] = table[i - 1, j - 1]
                else:
                    table[i, j] = 1 + min(table[i - 1, j], table[i, j - 1], table[i - 1, j - 1])
        return table[-1, -1]

    return distance, [tuple(np.random.randint(0, 4, (2, n), dtype=np.uint8))]


@sizes(50_000, small=100)
def knapsack(n):
    def best_value(weights, values, capacity):
        best = np.zeros(capacity + 1, dtype=np.int64)
        for weight, value in zip(weights, values):  # noqa: B905 (Numba has no `strict`)
            best[weight:] = np.maximum(best[weight:], best[:-weight] + value)
        return best[-1]

    return best_value, [(np.random.randint(1, n // 10, 100), np.random.randint(1, 500, 100), n)]


@sizes(150, power=2, small=6)
def viterbi(n):
    def decode(seen, start, move, emit):
        log_move, log_emit = np.log(move), np.log(emit)
        score = np.log(start) + log_emit[:, seen[0]]
        back = np.zeros((len(seen), len(start)), dtype=np.int64)
        for t in range(1, len(seen)):
            candidates = score[:, None] + log_move
            back[t] = candidates.argmax(axis=0)
            score = candidates.max(axis=0) + log_emit[:, seen[t]]
        path = np.empty(len(seen), dtype=np.int64)
        path[-1] = score.argmax()
        for t in range(len(seen) - 1, 0, -1):
            path[t - 1] = back[t, path[t]]
        return path, score.max()

    start, move = np.random.dirichlet(np.ones(n)), np.random.dirichlet(np.ones(n), n)
    emit = np.random.dirichlet(np.ones(20), n)
    return decode, [(np.random.randint(0, 20, 300), start, move, emit)]


@sizes(400, power=2, small=16)
def lennard_jones(n):
    def forces(position, box):
        delta = position[:, None, :] - position[None, :, :]
        delta -= box * np.round(delta / box)
        squared = np.sum(delta**2, axis=-1)
        np.fill_diagonal(squared, np.inf)
        sixth = np.where(squared < 2.5**2, 1.0 / squared**3, 0.0)
        return np.einsum("ij,ijk->ik", 24 * sixth * (2 * sixth - 1) / squared, delta)

    def verlet(position, velocity, box, dt, steps):
        force = forces(position, box)
        for _ in range(steps):
            velocity = velocity + 0.5 * dt * force
            position = (position + dt * velocity) % box
            force = forces(position, box)
            velocity = velocity + 0.5 * dt * force
        return position, 0.5 * np.sum(velocity**2)

    side = math.ceil(n ** (1 / 3))
    lattice = np.indices((side, side, side)).reshape(3, -1).T[:n] * 1.2 + 0.6
    return verlet, [(lattice.copy(), np.random.randn(n, 3), 1.2 * side, 0.004, 5)]


@sizes(300_000, small=500)
def particle_in_cell(n):
    def simulate(x, v, cells, dt, steps):
        for _ in range(steps):
            left = np.floor(x * cells).astype(np.int64)
            right = (left + 1) % cells
            weight = x * cells - left
            density = np.bincount(left, 1 - weight, cells) + np.bincount(right, weight, cells)
            field = np.cumsum(1 - density * cells / len(x)) / cells
            field -= field.mean()
            v = v - dt * (field[left] * (1 - weight) + field[right] * weight)
            x = np.mod(x + dt * v, 1.0)
        return x, v

    beams = np.random.choice([-0.2, 0.2], n) + 0.01 * np.random.randn(n)
    return simulate, [(np.random.rand(n), beams, 64, 0.05, 10)]


@sizes(64, power=2, small=8)
def ising_metropolis(n):
    def sweep(spins, beta, sweeps):
        np.random.seed(1)
        spins = spins.copy()
        side = len(spins)
        for _ in range(sweeps * side * side):
            i, j = np.random.randint(side), np.random.randint(side)
            around = (
                spins[(i + 1) % side, j]
                + spins[i - 1, j]
                + spins[i, (j + 1) % side]
                + spins[i, j - 1]
            )
            gain = 2 * spins[i, j] * around
            if gain <= 0 or np.random.random() < math.exp(-beta * gain):
                spins[i, j] *= -1
        return spins, spins.mean()

    return sweep, [(np.random.choice([-1, 1], (n, n)), 0.4, 3)]


@sizes(400, power=2, small=24)
def mandelbrot(n):
    def escape_times(width, height, limit):
        c = np.linspace(-2, 0.6, width)[None, :] + 1j * np.linspace(-1.2, 1.2, height)[:, None]
        z = np.zeros_like(c)
        times = np.zeros(c.shape, dtype=np.int32)
        for step in range(limit):
            inside = np.abs(z) < 2
            times[inside] = step
            z[inside] = z[inside] ** 2 + c[inside]
        return times

    return escape_times, [(n, n, 30)]


@sizes(50_000, small=200)
def biquad_filter(n):
    def run(x, b, a):
        y = np.empty_like(x)
        first = second = 0.0
        for i, sample in enumerate(x):
            y[i] = b[0] * sample + first
            first = b[1] * sample - a[1] * y[i] + second
            second = b[2] * sample - a[2] * y[i]
        return y

    b, a = np.array([0.0675, 0.135, 0.0675]), np.array([1.0, -1.143, 0.413])
    return run, [(np.random.randn(n), b, a)]


@sizes(500_000, small=1024)
def welch_spectrum(n):
    def spectrum(signal, length, rate):
        window = np.hanning(length)
        frames = np.lib.stride_tricks.sliding_window_view(signal, length)[:: length // 2]
        frames = frames - frames.mean(axis=1, keepdims=True)
        power = np.abs(np.fft.rfft(frames * window, axis=1)) ** 2
        density = power.mean(axis=0) / (rate * np.sum(window**2))
        density[1:-1] *= 2
        return 10 * np.log10(density)

    return spectrum, [(np.sin(0.3 * np.arange(n)) + np.random.randn(n), 256, 8000.0)]


@sizes(30_000, small=100)
def k_means(n):
    def cluster(points, k, rounds):
        centres = points[:k].copy()
        for _ in range(rounds):
            distances = np.linalg.norm(points[:, None] - centres, axis=2)
            labels = distances.argmin(axis=1)
            for j in range(k):
                centres[j] = points[labels == j].mean(axis=0)
        return centres, labels

    return cluster, [(np.random.randn(n, 4) + 3 * np.random.randint(0, 2, (n, 4)), 6, 5)]


@sizes(30_000, small=60)
def logistic_newton(n):
    def fit(x, y, ridge, rounds):
        x = (x - x.mean(axis=0)) / x.std(axis=0)
        x = np.column_stack((np.ones(len(x)), x))
        w = np.zeros(x.shape[1])
        for _ in range(rounds):
            p = 1 / (1 + np.exp(-x @ w))
            gradient = x.T @ (p - y) + ridge * w
            hessian = (x.T * (p * (1 - p))) @ x + ridge * np.eye(len(w))
            w -= np.linalg.solve(hessian, gradient)
        return w, -np.mean(y * np.log(p) + (1 - y) * np.log1p(-p))

    x = np.random.randn(n, 10)
    return fit, [(x, (x[:, 0] - x[:, 1] + np.random.logistic(size=n) > 0) * 1.0, 1.0, 6)]


@sizes(5000, small=30)
def bootstrap_interval(n):
    def correlation_interval(x, y, resamples):
        generator = np.random.default_rng(0)
        estimates = np.empty(resamples)
        for r in range(resamples):
            chosen = generator.integers(0, len(x), len(x))
            a, b = x[chosen], y[chosen]
            estimates[r] = np.mean((a - a.mean()) * (b - b.mean())) / (a.std() * b.std())
        return np.percentile(estimates, [2.5, 97.5])

    x = np.random.randn(n)
    return correlation_interval, [(x, x + np.random.randn(n), 200)]


@sizes(40_000, small=100)
def asian_option(n):
    def price(spot, strike, rate, volatility, paths, steps):
        np.random.seed(2)
        dt = 1 / steps
        shocks = np.random.standard_normal((paths, steps))
        moves = (rate - volatility**2 / 2) * dt + volatility * np.sqrt(dt) * shocks
        prices = spot * np.exp(np.cumsum(moves, axis=1))
        payoff = np.exp(-rate) * np.maximum(prices.mean(axis=1) - strike, 0)
        return payoff.mean(), payoff.std(ddof=1) / np.sqrt(paths)

    return price, [(100.0, 105.0, 0.03, 0.2, n, 50)]
