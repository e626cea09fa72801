"""Control-heavy programs from five fields, written with no thought of a compiler."""

import math

import torch

from bench.workloads import sizes


@sizes(32, power=2)
def sphere_tracing(side):
    """Graphics: marches a camera's rays through a distance field, and shades what they hit."""
    centres = torch.tensor([[-0.9, 0.0, 4.0], [0.7, 0.2, 3.4], [0.1, -0.6, 2.6]]).double()
    radii = torch.tensor([0.8, 0.6, 0.3]).double()
    light = torch.tensor([0.5, 0.7, -0.5]).double()

    def distance(points):
        nearest = points[:, 1] + 1.0
        for centre, radius in zip(centres, radii, strict=True):
            nearest = torch.minimum(nearest, (points - centre).norm(dim=-1) - radius)
        return nearest

    def render(rays, far=12.0, epsilon=1e-3):
        depth = rays.new_zeros(len(rays))
        active = torch.ones(len(rays), dtype=torch.bool)
        for _ in range(96):
            step = distance(rays[active] * depth[active, None])
            depth[active] += step
            active[active.clone()] = (step > epsilon) & (depth[active] < far)
            if not active.any():
                break
        hit = depth < far
        points = rays[hit] * depth[hit, None]
        offsets = epsilon * torch.eye(3, dtype=rays.dtype)
        normals = torch.stack([distance(points + d) - distance(points - d) for d in offsets], -1)
        image = torch.zeros_like(depth)
        image[hit] = (torch.nn.functional.normalize(normals, dim=-1) @ light).clamp(min=0.05)
        return image

    ys, xs = torch.meshgrid(*[torch.linspace(-0.6, 0.6, side).double()] * 2, indexing="ij")
    rays = torch.stack([xs, ys, torch.ones_like(xs)], -1).reshape(-1, 3)
    return render, [(rays / rays.norm(dim=-1, keepdim=True),)]


@sizes(1000)
def american_put(n):
    """Finance: prices an option by regressing on simulated paths, as Longstaff and Schwartz do."""

    def price(shocks, spot, strike, rate, volatility, years):
        steps = shocks.shape[0]
        dt = years / steps
        drift = (rate - 0.5 * volatility**2) * dt
        paths = spot * (drift + volatility * math.sqrt(dt) * shocks).cumsum(0).exp()
        discount = math.exp(-rate * dt)
        cash = (strike - paths[-1]).clamp(min=0)
        for t in range(steps - 2, -1, -1):
            cash = cash * discount
            payoff = (strike - paths[t]).clamp(min=0)
            in_the_money = payoff > 0
            if in_the_money.sum() < 10:
                continue
            x = paths[t, in_the_money] / strike
            basis = torch.stack([torch.ones_like(x), x, x**2], dim=1)
            weights = torch.linalg.solve(basis.T @ basis, basis.T @ cash[in_the_money])
            exercise = torch.zeros_like(in_the_money)
            exercise[in_the_money] = payoff[in_the_money] > basis @ weights
            cash = torch.where(exercise, payoff, cash)
        return discount * cash.mean()

    shocks = torch.randn(50, n, dtype=torch.float64)
    return price, [(shocks, 40.0, strike, 0.06, 0.2, 1.0) for strike in (36.0, 40.0, 44.0)]


@sizes(48, 21)
def local_alignment(n, stray):
    """Bioinformatics: Smith and Waterman's best local match of two DNA strands, with its path."""
    substitution = 5 * torch.eye(4, dtype=torch.long) - 2

    def align(a, b, gap=2):
        scores = torch.zeros(len(a) + 1, len(b) + 1, dtype=torch.long)
        for i in range(1, len(a) + 1):
            for j in range(1, len(b) + 1):
                match = scores[i - 1, j - 1] + substitution[a[i - 1], b[j - 1]]
                scores[i, j] = max(match, scores[i - 1, j] - gap, scores[i, j - 1] - gap, 0)
        i, j = divmod(scores.argmax().item(), len(b) + 1)
        best, path = scores[i, j].item(), []
        while scores[i, j] > 0:
            path.append((i - 1, j - 1))
            if scores[i, j] == scores[i - 1, j - 1] + substitution[a[i - 1], b[j - 1]]:
                i, j = i - 1, j - 1
            elif scores[i, j] == scores[i - 1, j] - gap:
                i -= 1
            else:
                j -= 1
        return best, torch.tensor(path[::-1])

    genome = torch.randint(4, (n,))
    spliced = torch.cat([genome[n // 8 : n * 3 // 8], genome[n * 5 // 12 : n * 17 // 24]])
    reads = spliced, torch.randint(4, (stray,))
    return align, [(read, genome) for read in reads]


@sizes(25, power=2)
def motion_planning(strides):
    """Robotics: grows a random tree among round obstacles until it reaches the goal."""
    obstacles = torch.tensor([[0.3, 0.3], [0.6, 0.55], [0.35, 0.75], [0.8, 0.25]]).double()
    radii = torch.tensor([0.14, 0.16, 0.1, 0.12]).double()

    def is_free(start, end):
        for fraction in (0.5, 1.0):
            point = torch.lerp(start, end, fraction)
            if ((obstacles - point).norm(dim=1) < radii).any():
                return False
        return True

    def plan(start, goal, reach=1 / strides):
        nodes, parents = start[None], [-1]
        for _ in range(2000):
            target = goal if torch.rand(()) < 0.05 else torch.rand_like(goal)
            nearest = (nodes - target).norm(dim=1).argmin().item()
            direction = target - nodes[nearest]
            new = nodes[nearest] + direction * min(1.0, reach / direction.norm().item())
            if not is_free(nodes[nearest], new):
                continue
            nodes = torch.cat([nodes, new[None]])
            parents.append(nearest)
            if torch.dist(new, goal) < reach:
                break
        else:
            return None
        path, node = [goal], len(parents) - 1
        while node != -1:
            path.append(nodes[node])
            node = parents[node]
        return torch.stack(path[::-1])

    def seeded(plan, start, goal):
        torch.default_generator.manual_seed(1)
        return plan(start, goal)

    return plan, [tuple(torch.tensor([[0.05, 0.05], [0.92, 0.9]]).double())], seeded


@sizes(600)
def k_means(n):
    """Clustering: Lloyd's algorithm from far-apart seeds, until the centres stop moving."""

    def cluster(points, k, tolerance=1e-4):
        centres = points[:1]
        while len(centres) < k:
            farthest = torch.cdist(points, centres).min(dim=1).values.argmax()
            centres = torch.cat([centres, points[farthest].unsqueeze(0)])
        for iteration in range(1, 101):
            labels = torch.cdist(points, centres).argmin(dim=1)
            moved = centres.clone()
            for j in range(k):
                members = points[labels == j]
                if len(members) > 0:
                    moved[j] = members.mean(dim=0)
            shift = (moved - centres).norm(dim=1).max()
            centres = moved
            if shift < tolerance:
                return centres, labels, iteration
        raise RuntimeError("k-means did not converge")

    blobs = 2 * torch.randn(8, 4, dtype=torch.float64)
    return cluster, [(blobs[torch.randint(8, (n,))] + torch.randn(n, 4), 8)]
