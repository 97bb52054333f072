"""Routings for grouped products, and their reference: each group is a dense product of its own."""

import itertools
import re

import numpy as np

from support import intervals as iv
from support import reference
from support.intervals import Interval


def uneven_ends(rng, groups, size, dtype=np.int32):
    """Some groups are empty, and now and then the last one ends before `size` does."""
    ends = np.sort(rng.integers(0, size + 1, groups))
    empty = rng.random(groups) < 0.2
    ends = np.maximum.accumulate(np.where(empty, 0, ends))
    ends[-1] = max(ends[-1], size * (rng.random() < 0.7))
    return ends.astype(dtype)


def spans(ends):
    return list(itertools.pairwise([0, *ends.tolist()]))


def _part(x, indices, group, start, end):
    """What one group of rows sees of an operand."""
    if "m" not in indices:
        return x[group % len(x)] if np.ndim(x) > len(indices) > 0 else x
    return x[start:end] if x.shape[-len(indices)] > 1 and x.ndim == len(indices) else x


def _join(parts, join):
    return Interval(join([x.low for x in parts]), join([x.high for x in parts]))


def _rows_expected(a, bs, epilogue, ends, keywords):
    statements = reference.parse(epilogue)
    outputs = {s.name: s for s in statements if s.indices is not None}
    read = dict(re.findall(r"(\w+)\[([mn, ]+)\]", epilogue or ""))
    results = []
    for group, (start, end) in enumerate(spans(ends)):
        own = dict(keywords)
        for name, x in keywords.items():
            if name in outputs and x is not None:  # only its dtype and shape matter
                sizes = {"m": end - start, "n": bs[0].shape[-1]}
                own[name] = np.empty([sizes[i] for i in outputs[name].indices], x.dtype)
            elif name in read and name not in outputs:
                own[name] = _part(x, re.sub("[, ]", "", read[name]), group, start, end)
        factors = tuple(b[group] for b in bs)
        results.append(reference.expected(a[start:end], factors, epilogue, **own))

    for parts in zip(*results, strict=True):
        name, dtype, _ = parts[0]
        bounds = [part[2] for part in parts]
        supplied = keywords.get(name)
        if "m" in outputs[name].indices:
            rest = np.zeros((len(a), *bounds[0].low.shape[1:])) if supplied is None else supplied
            bounds = _join([*bounds, Interval.around(rest[ends[-1] : len(a)])], np.concatenate)
        else:
            bounds = _join(bounds, np.stack)
            if supplied is not None and supplied.shape != bounds.low.shape:
                slack = bounds.magnitude().sum(0) * iv.epsilon(dtype) * len(ends)
                is_sum = "sum" in reference.reduction_of(outputs[name])
                total = bounds.map(lambda x, how=np.sum if is_sum else np.max: how(x, 0))
                bounds = total.widened(0.0, slack if is_sum else 0.0).map(
                    lambda x, shape=supplied.shape: np.reshape(x, shape)
                )
        yield name, dtype, bounds


def _k_as_batch(x, ends, axis):
    """A copy of a factor for each group, with zeros where K is not that group's."""
    k = np.arange(x.shape[axis]).reshape((-1, 1) if axis == 0 else -1)
    return np.stack(
        [np.where((start <= k) & (k < end), x, x.dtype.type(0)) for start, end in spans(ends)]
    )


def _scattered(bounds, out, out_rows):
    def place(rows):
        placed = out.astype(np.float64)
        targets = np.broadcast_to(out_rows, rows.shape[:-1])
        for *entry, row in np.argwhere(targets >= 0):
            placed[(*entry, targets[(*entry, row)])] = rows[(*entry, row)]
        return placed

    return bounds.map(place)


def expected(a, b, epilogue=None, **keywords):
    """reference.expected, for a call that may have offsets and indices."""
    named = re.findall(r"\w+", epilogue or "")
    offsets, rows, out_rows = (
        None if name in named else keywords.pop(name, None)
        for name in ("offsets", "rows", "out_rows")
    )
    bs = b if isinstance(b, tuple) else (b,)
    cuts_rows = offsets is not None and bs[0].ndim == 3
    if rows is not None:
        # An index past the last group may be anything.
        chosen = rows.clip(0, a.shape[-2] - 1)[..., None]
        rank = max(a.ndim, chosen.ndim)
        a = np.take_along_axis(
            *(x.reshape((1,) * (rank - x.ndim) + x.shape) for x in (a, chosen)), -2
        )
    out = keywords.get("out")
    if out_rows is not None:
        keywords["out"] = np.zeros((*out.shape[:-2], a.shape[-2], out.shape[-1]), out.dtype)
        if cuts_rows:
            out_rows = np.where(np.arange(len(out_rows)) < offsets[-1], out_rows, -1)
    with np.errstate(all="ignore"):
        if cuts_rows:
            results = list(_rows_expected(a, bs, epilogue, offsets, keywords))
        else:
            if offsets is not None:
                a, bs = _k_as_batch(a, offsets, 1), tuple(_k_as_batch(b, offsets, 0) for b in bs)
            results = reference.expected(a, bs, epilogue, **keywords)
        if out_rows is not None:
            results[0] = (*results[0][:2], _scattered(results[0][2], out, out_rows))
    return results
