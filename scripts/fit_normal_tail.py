"""Prints the polynomial that device/f64/functions.h has for the normal distribution's tail."""

import mpmath  # type: ignore[import-untyped]

CENTRE = 5
LIMIT = 40
TERMS = 24
POINTS = 200


def numerator(a: mpmath.mpf) -> mpmath.mpf:
    """It is nearly a + 2.2, and the polynomial is the rest."""
    return mpmath.ncdf(-a) / mpmath.npdf(a) * (a * (a + 2.2) + 1.75)


def main() -> None:
    mpmath.mp.prec = 300
    # Each equation is divided by the numerator, so the fit minimises the tail's relative error.
    powers, wanted = [], []
    for i in range(POINTS):
        share = (1 - mpmath.cospi((i + 0.5) / POINTS)) / 2 * LIMIT / (LIMIT + CENTRE)
        a = CENTRE * share / (1 - share)
        whole = numerator(a)
        powers.append([(share - 0.5) ** degree / whole for degree in range(TERMS)])
        wanted.append(1 - (a + 2.2) / whole)
    terms, _ = mpmath.qr_solve(powers, wanted)
    errors = mpmath.matrix(powers) * terms - mpmath.matrix(wanted)
    print(", ".join(float(x).hex() for x in terms))
    print(f"within 2^{float(mpmath.log(mpmath.norm(errors, mpmath.inf), 2)):.1f}")


if __name__ == "__main__":
    main()
