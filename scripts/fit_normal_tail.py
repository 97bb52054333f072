"""Prints the polynomial that device/f64/functions.h has for the normal distribution's tail."""

import mpmath  # type: ignore[import-untyped]

CENTRE = 4
LIMIT = 40
TERMS = 25
PAIRED_TERMS = 5


def smooth_tail(t: mpmath.mpf) -> mpmath.mpf:
    """The tail beyond a, times exp(a^2 / 2) (a + CENTRE), at t = (a - CENTRE) / (a + CENTRE)."""
    a = CENTRE * (1 + t) / (1 - t)
    return mpmath.ncdf(-a) * mpmath.exp(a * a / 2) * (a + CENTRE)


def main() -> None:
    mpmath.mp.prec = 300
    interval = [-1, mpmath.mpf(LIMIT - CENTRE) / (LIMIT + CENTRE)]
    terms = mpmath.chebyfit(smooth_tail, interval, TERMS)[::-1]
    pairs = (f"{{{float(x).hex()}, {float(x - float(x)):.3e}}}" for x in terms[:PAIRED_TERMS])
    print(", ".join(pairs))
    print(", ".join(float(x).hex() for x in terms[PAIRED_TERMS:]))


if __name__ == "__main__":
    main()
