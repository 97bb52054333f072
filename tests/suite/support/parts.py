"""Right results for a B in parts, and for an update of low rank."""

import re

import numpy as np

from support import data, grouped, packed


def update_of(u, v, offsets=None):
    """U V in f64. With offsets, V has a matrix for each group of rows."""
    u, v = u.astype(np.float64), v.astype(np.float64)
    if offsets is None or v.ndim == 2:
        return u @ v
    update = np.zeros((len(u), v.shape[-1]))
    for group, (start, end) in enumerate(grouped.spans(offsets)):
        update[start:end] = u[start:end] @ v[group]
    return update


def expected(a, b, epilogue=None, *, b_more=(), a_update=None, b_update=None, **keywords):
    """packed.expected, for a call that may have either."""
    if b_more:
        keywords |= {"factor_dtype": data.NAMES[a.dtype]} if packed.is_packed(b) else {}
        b = np.concatenate([x.values() if packed.is_packed(x) else x for x in (b, *b_more)], -1)
    if a_update is not None:
        cuts_rows = a_update.ndim == 2
        keywords["added"] = update_of(
            a_update, b_update, keywords.get("offsets") if cuts_rows else None
        )
        epilogue = re.sub(r"\bacc\b", "(acc + added[m,n])", epilogue or "acc")
    return packed.expected(a, b, epilogue, **keywords)
