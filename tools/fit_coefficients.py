"""Fit the polynomials of the math functions, and write src/kernels/loop/coefficients.h.

Run it as `./dev python tools/fit_coefficients.py`. It prints each fit's worst relative error.
"""

from pathlib import Path

import mpmath as mp
import numpy as np

mp.mp.prec = 200
HEADER = Path(__file__).parent.parent / "src/kernels/loop/coefficients.h"
FLOAT32, FLOAT64 = 24, 53
GRID = 500
ERFC_PIVOT = 2.5


def rounded(number, bits):
    with mp.workprec(bits):
        return +number


def minimax(matrix, target):
    """The x with the least max |matrix @ x - target|, by Lawson's reweighted least squares."""
    basis, triangle = np.linalg.qr(matrix)
    emphasis = np.ones(len(target))
    for _ in range(100):
        root = np.sqrt(emphasis)
        solution = np.linalg.lstsq(basis * root[:, None], target * root)[0]
        emphasis *= np.abs(basis @ solution - target)
        emphasis = emphasis / emphasis.max() + 1e-12
    return np.linalg.solve(triangle, solution)


def fit(name, bits, degree, low, high, value, weight):
    """Coefficients, lowest first. Each is rounded in turn, and the later ones make up for it."""
    grid = [low + (high - low) * mp.sinpi(mp.mpf(i + 0.5) / GRID / 2) ** 2 for i in range(GRID)]
    points = [(x, value(x), abs(weight(x))) for x in grid]
    matrix = np.array([[float(w * x**p) for p in range(degree + 1)] for x, _, w in points])
    coefficients = [mp.mpf(0)] * (degree + 1)

    def errors():
        return np.array([float(w * (v - mp.polyval(coefficients[::-1], x))) for x, v, w in points])

    def refine(first):
        # Only the error is held in float64, so each round gains up to 53 more bits.
        for power, change in enumerate(minimax(matrix[:, first:], errors()), first):
            coefficients[power] += change

    refine(0)
    for power in range(degree + 1):
        refine(power)
        coefficients[power] = rounded(coefficients[power], bits)
    print(f"{name}: 2^{np.log2(np.abs(errors()).max()):.1f}")
    return coefficients


def exp_tail(name, bits, degree):
    reach = mp.ln2 / 2 * 1.001
    value, weight = (lambda r: (mp.expm1(r) - r) / r**2), (lambda r: r**2 / mp.expm1(r))
    return fit(name, bits, degree, -reach, reach, value, weight)


def log_tail(name, bits, degree):
    value, weight = (lambda f: (mp.log1p(f) - f) / f**2), (lambda f: f**2 / mp.log1p(f))
    return fit(name, bits, degree, mp.sqrt(0.5) - 1, mp.sqrt(2) - 1, value, weight)


def atanh_tail(name, bits, degree, known_terms):
    def value(z):
        known = sum(2 * z**k / (2 * k + 1) for k in range(known_terms))
        return (2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - known) / z**known_terms

    reach = (3 - 2 * mp.sqrt(2)) ** 2
    return fit(name, bits, degree, 0, reach, value, lambda z: z**known_terms / 2)


def sin_tail(name, bits, degree):
    def value(z):
        return (mp.sinc(mp.sqrt(z)) - 1) / z

    return fit(name, bits, degree, 0, 1.58**2, value, lambda z: z / mp.sinc(mp.sqrt(z)))


def atan_tail(name, bits, degree):
    def ratio(z):
        return mp.atan(mp.sqrt(z)) / mp.sqrt(z)

    return fit(name, bits, degree, 0, 1, lambda z: (ratio(z) - 1) / z, lambda z: z / ratio(z))


def erfc_slope(name, bits, degree, reach):
    def argument(t):
        return ERFC_PIVOT * (1 + t) / (1 - t)

    def divisor(t):
        return mp.exp(-(argument(t) ** 2)) / mp.erfc(argument(t))

    high = mp.mpf(reach - ERFC_PIVOT) / (reach + ERFC_PIVOT)
    value, weight = (lambda t: (divisor(t) - 1) / argument(t)), (lambda t: argument(t) / divisor(t))
    return fit(name, bits, degree, -1, high, value, weight)


def erf_near_zero(name, bits, degree):
    def ratio(z):
        return mp.erf(mp.sqrt(z)) / mp.sqrt(z)

    return fit(name, bits, degree, 0, 1, lambda z: ratio(z) - 1, lambda z: 1 / ratio(z))


def log_erfc_ratio(name, bits, degree):
    def value(a):
        return -mp.log(mp.erfc(a)) / a - 1

    return fit(name, bits, degree, 0, 4, value, lambda a: a * mp.erfc(a) / mp.erf(a))


def log_erfc_past_one(name, bits, degree):
    def weight(u):
        return mp.erfc(1 + u) / mp.erf(1 + u)

    return fit(name, bits, degree, 0, 5, lambda u: mp.log(mp.erfc(1 + u)), weight)


def erf_pieces(name, bits, degree, step, pieces):
    def piece(centre):
        value, weight = (lambda d: mp.erf(centre + d)), (lambda d: 1 / mp.erf(centre + d))
        return fit(name, bits, degree, -step / 2, step / 2, value, weight)

    first = fit(name, bits, degree - 1, 0, step / 2, lambda d: mp.erf(d) / d, lambda d: 1)
    columns = [[0, *first], *(piece(k * step) for k in range(1, pieces))]
    return [column[power] for power in range(degree + 1) for column in columns]


def split(number, bits, count):
    parts = []
    for _ in range(count):
        parts.append(rounded(number - sum(parts), bits))
    return parts


def positive_parts(number, bits, count):
    """Times a zero or an infinity, all the parts give the same sign."""
    parts = []
    for _ in range(count):
        parts.append(mp.fadd(number - sum(parts), 0, prec=bits, rounding="d"))
    return parts


def inverse_pi_digits(bits, count):
    with mp.workprec(bits * (count + 2)):
        return [0] + [mp.floor(2 ** (bits * k) / mp.pi) % 2**bits for k in range(1, count)]


def main():
    step = mp.mpf(17) / 64
    fits = [
        ("(e^r - 1 - r) / r^2, for |r| <= ln(2) / 2", exp_tail, "kExpTail32", FLOAT32, 4),
        (None, exp_tail, "kExpTail64", FLOAT64, 9),
        ("(ln(1 + f) - f) / f^2, for -0.293 <= f <= 0.414", log_tail, "kLogTail32", FLOAT32, 7),
        ("(2 atanh(s) - 2s) / s^3, in s^2", atanh_tail, "kAtanhTail64", FLOAT64, 6, 1),
        (None, atanh_tail, "kShortAtanhTail64", FLOAT64, 3, 1),
        ("(2 atanh(s) - 2s - 2s^3 / 3) / s^5, in s^2", atanh_tail, "kAtanhRest64", FLOAT64, 6, 2),
        ("(sin(r) - r) / r^3, in r^2, for |r| <= 1.58", sin_tail, "kSinTail32", FLOAT32, 3),
        (None, sin_tail, "kSinTail64", FLOAT64, 7),
        ("(atan(r) - r) / r^3, in r^2, for |r| <= 1", atan_tail, "kAtanTail32", FLOAT32, 7),
        (None, atan_tail, "kAtanTail64", FLOAT64, 18),
        ("(e^(-a^2) / erfc(a) - 1) / a, in (a - kErfcPivot) / (a + kErfcPivot)", erfc_slope,
         "kErfcSlope32", FLOAT32, 9, 11),
        (None, erfc_slope, "kErfcSlope64", FLOAT64, 23, 28),
        ("-ln(erfc(a)) / a - 1, for 0 <= a <= 4", log_erfc_ratio, "kLogErfcRatio32", FLOAT32, 7),
        ("erf(a) / a - 1, in a^2, for a <= 1", erf_near_zero, "kErfNearZero64", FLOAT64, 11),
        ("ln(erfc(1 + u)), for 0 <= u <= 5", log_erfc_past_one, "kLogErfc64", FLOAT64, 16),
        ("erf(k * kErfStep + d), by power of d and then by k", erf_pieces, "kErfPieces32",
         FLOAT32, 5, step, 16),
    ]  # fmt: skip
    tables = [(comment, name, make(name, *rest)) for comment, make, name, *rest in fits]
    tables += [
        ("Sums of parts", "kLn2Parts32", split(mp.ln2, FLOAT32, 2)),
        (None, "kLn2Parts64", split(mp.ln2, FLOAT64, 2)),
        (None, "kTwoThirdsParts64", split(mp.mpf(2) / 3, FLOAT64, 2)),
        (None, "kPiParts32", positive_parts(mp.pi, FLOAT32, 3)),
        (None, "kPiParts64", positive_parts(mp.pi, FLOAT64, 3)),
        (None, "kLog2EParts32", split(1 / mp.ln2, FLOAT32, 2)),
        (None, "kLog2EParts64", split(1 / mp.ln2, FLOAT64, 2)),
        (None, "kLog10EParts32", split(1 / mp.ln10, FLOAT32, 2)),
        (None, "kLog10EParts64", split(1 / mp.ln10, FLOAT64, 2)),
        (None, "kLog10Of2Parts32", positive_parts(mp.log10(2), FLOAT32, 2)),
        (None, "kLog10Of2Parts64", positive_parts(mp.log10(2), FLOAT64, 2)),
        ("1 / pi in base 2^48, from its integer part on", "kInversePi", inverse_pi_digits(48, 27)),
    ]
    lines = [
        "// Written by tools/fit_coefficients.py. Polynomials have their lowest power first.",
        "#pragma once\n\nnamespace dy2st::kernels::loop {\n\n// clang-format off",
        f"constexpr double kErfStep = {float(step)};",
        f"constexpr double kErfcPivot = {ERFC_PIVOT};",
    ]
    for comment, name, numbers in tables:
        lines += [f"\n// {comment}."] if comment else []
        lines.append(f"constexpr double {name}[] = {{")
        texts = [float(number).hex().replace("0000000p", "p") + "," for number in numbers]
        lines += ["    " + " ".join(texts[i : i + 4]) for i in range(0, len(texts), 4)]
        lines.append("};")
    lines.append("// clang-format on\n\n}  // namespace dy2st::kernels::loop\n")
    HEADER.write_text("\n".join(lines))


if __name__ == "__main__":
    main()
