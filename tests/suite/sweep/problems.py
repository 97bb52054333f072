"""Draws the sweep's problems, and works out their right results in NumPy.

A new feature joins the sweep as an entry in one of these tables, or as a field of Problem.
"""

import dataclasses
import math

import numpy as np

from support import data, grouped, packed, parts, reference, scaled

# A's dtype, then B's.
FACTORS = {name: (name, name) for name in data.INPUT_DTYPES} | {
    "tf32": ("f32", "f32"),
    "split": ("f32", "f32"),
    "e4m3,e5m2": ("e4m3", "e5m2"),
}
# Up to these, each dtype holds every whole number. Hopper sums fp8 in 14 bits, so that stays small.
LARGEST_WHOLE = {"f64": 2**14, "f32": 2**11, "f16": 2**11, "bf16": 2**8, "s8": 127}
SMALL_WHOLE = 3
LARGEST_EXACT_SUM = 2**22  # in f32, with room for an epilogue's additions
LONGEST_FAST_ACCUM = 2**13 // SMALL_WHOLE**2
SATURATION = {"e4m3": (-448, 448), "e5m2": (-57344, 57344), "s8": (-128, 127)}

# Lines are padded to a multiple of so many bytes, and the first starts so many elements in.
ALIGNMENTS = {"128 bytes": (128, 0), "16 bytes": (16, 0), "dense": (1, 0), "offset": (16, 1)}
GAPPED = "gaps"  # between the elements of each line

# The range of M, N and K, and of the batch, on a real GPU. Sizes are uniform in the logarithm.
SHAPES = {
    "tiny": ((1, 16), (1, 16), (1, 64), (1, 1)),
    "small": ((1, 200), (1, 200), (1, 600), (1, 1)),
    "medium": ((100, 900), (100, 900), (30, 2000), (1, 1)),
    "large": ((900, 2400), (900, 2400), (16, 400), (1, 1)),
    "short K": ((100, 2000), (100, 2000), (1, 24), (1, 1)),
    "long K": ((1, 64), (1, 64), (4000, 100_000), (1, 1)),
    "few rows": ((1, 32), (200, 4000), (200, 2000), (1, 1)),
    "few columns": ((200, 4000), (1, 32), (200, 2000), (1, 1)),
    "batch": ((1, 200), (1, 200), (1, 400), (2, 60)),
    "many tiny": ((4, 96), (4, 48), (1, 64), (133, 400)),
}
# The emulator is thousands of times slower, and has few SMs to fill.
EMULATED_LIMITS = (150, 150, 700, 3)


def _reductions(acc, **_):
    return acc, acc.clip(-3, 3).sum(-1), acc.max(-2, initial=-np.inf), (acc > 0).sum((-2, -1))


def _choices(acc, m, n):
    # An argmax over no rows is -1.
    below = np.concatenate([acc, np.full((*acc.shape[:-2], 1, acc.shape[-1]), -np.inf)], -2)
    first = np.append(m, -1)[below.argmax(-2)]
    return np.where(n <= m, acc, -np.inf).argmax(-1), first, (acc + n).min(-1), acc[..., 0]


def _blocks(acc):
    def totals(fold, x, width):
        return fold.reduceat(x, np.arange(0, acc.shape[-1], width), -1)

    tops = totals(np.maximum, acc, 4).repeat(4, -1)[..., : acc.shape[-1]]
    return acc - tops, totals(np.add, acc.clip(-3, 3), 32), totals(np.maximum, abs(acc), 128)


# Each text's outputs, any main one first. Every operation here is exact on whole numbers.
EPILOGUES = {
    "none": ("acc", lambda acc: (acc,)),
    "bias": ("relu(acc + bias[n])", lambda acc, bias: (np.maximum(acc + bias, 0),)),
    "addend": ("2 * acc + c[m,n]", lambda acc, c: (2 * acc + c,)),
    "two outputs": (
        "pre[m,n] = acc + row[m]; abs(pre) - scalar",
        lambda acc, row, scalar: (abs(acc + row[:, None]) - scalar, acc + row[:, None]),
    ),
    "comparison": (
        "mask[m,n] = acc < c[m,n]; where(mask, acc, bias[n])",
        lambda acc, c, bias: (np.where(acc < c, acc, bias), acc < c),
    ),
    "reductions": (
        "each[m] = sum(clamp(acc, -3, 3)); columns[n] = max(acc); count[] = sum(acc > 0); acc",
        _reductions,
    ),
    "indices": ("where(n <= m, acc, m - n)", lambda acc, m, n: (np.where(n <= m, acc, m - n),)),
    "choices": (
        "best[m] = argmax(where(n <= m, acc, -inf)); first[n] = argmax(acc); "
        "least[m] = min(acc + n); only[m] = logsumexp(where(n == 0, acc, -inf))",
        _choices,
    ),
    "blocks": (
        "sums[m,n/32] = block_sum(clamp(acc, -3, 3), 32); "
        "tops[m,n/128] = block_max(abs(acc), 128); acc - block_max(acc, 4)",
        _blocks,
    ),
    "narrow blocks": ("block_max(acc, 4)", lambda acc: (acc - _blocks(acc)[0],)),
    "two Bs": ("acc - 2 * acc2", lambda acc, acc2: (acc - 2 * acc2,)),
}
GROUP_COUNTS = (1, 2, 3, 8, 32, 130, 1500)
MOST_GROUP_ELEMENTS = 2**22  # in all the groups' weights, or results
# The blocks of A's scales and of B's. Scales are 1, 2 or 4, so that sums stay exact.
BLOCKS = {
    "1x128 by 128x128": ((1, 128), (128, 128)),
    "1x128 by 128x1": ((1, 128), (128, 1)),
    "1x32 by 32x1": ((1, 32), (32, 1)),
    "16x64 by 256x32": ((16, 64), (256, 32)),
    "B alone, 128x64": (None, (128, 64)),
}
LONGEST_SCALED = LARGEST_EXACT_SUM // (4 * SMALL_WHOLE) ** 2
# Packed weights: the format, the block, and the dtypes of the scales and the zero points.
PACKINGS = {
    "u4, 128, zero 8": ("u4", (128, 1), "bf16", 8),
    "u4, 128, zeros": ("u4", (128, 1), "f16", "u8"),
    "u4, 32, float zeros": ("u4", (32, 1), "f32", "f16"),
    "u4, 64x16, zeros": ("u4", (64, 16), "e5m2", "s32"),
    "MXFP4": ("e2m1", (32, 1), "e8m0", 0),
    "NVFP4": ("e2m1", (16, 1), "e4m3", 0),
    "s8 by columns": ("s8", (2**20, 1), "f32", 0),
    "s8, 64, zeros": ("s8", (64, 1), "bf16", "s8"),
    "e4m3, 128x128": ("e4m3", (128, 128), "f32", 0),
}
RANKS = (3, 8, 16, 40)
LARGEST_PACKED = 4 * (128 + 15)
OPTIONS = ({"batch_invariant": True}, {"max_sms": 5}, {"workspace_limit": 0}, {"fast_accum": True})


def pick(rng, choices):
    choices = list(choices)
    return choices[rng.integers(len(choices))]


def draw_sizes(rng, shape, is_emulated):
    sizes = [round(math.exp(rng.uniform(*np.log(span)))) for span in SHAPES[shape]]
    limits = EMULATED_LIMITS if is_emulated else sizes
    return tuple((size - 1) % most + 1 for size, most in zip(sizes, limits, strict=True))


def widest(dtype):
    return {"f64": "f64", "s8": "s32"}.get(dtype, "f32")


def rounded(values, dtype):
    """As a store rounds: to nearest even, saturating in 8 bits."""
    with np.errstate(over="ignore"):
        values = np.asarray(values, np.float64).clip(*SATURATION.get(dtype, (-np.inf, np.inf)))
        return values.astype(data.DTYPES[dtype])


def laid_out(values, letter, alignment):
    if alignment == GAPPED:
        doubled = np.repeat(values, 2, -1 if letter == "n" else -2)
        wide = data.laid_out(doubled, letter)
        return wide[..., ::2] if letter == "n" else wide[..., ::2, :]
    line_bytes, offset = ALIGNMENTS[alignment]
    return data.laid_out(values, letter, max(1, line_bytes // values.itemsize), offset)


def by_groups(evaluate, values, indices, spans, m):
    """An epilogue's outputs where each span of rows is a group. Later rows are zero."""
    has_rows = ("acc", "acc2", "row", "c", "m")
    groups = [
        evaluate(**{name: x[start:end] if name in has_rows else x for name, x in values.items()})
        for start, end in spans
    ]
    for own, each in zip(indices, zip(*groups, strict=True), strict=True):
        rest = np.zeros((m - spans[-1][1], *np.shape(each[0])[1:]))
        yield np.concatenate([*each, rest]) if "m" in own else np.stack(each)


@dataclasses.dataclass(frozen=True)
class Problem:
    shape: str
    sizes: tuple  # M, N, K and the batch
    dtype: str
    out: str
    layout: str  # of A, B, and the epilogue's matrices
    alignments: tuple  # likewise
    shares_b: bool = False  # across the batch
    epilogue: str = "none"
    options: dict = dataclasses.field(default_factory=dict)
    features: tuple = ()  # with "ragged M" or "ragged K", the batch is the groups

    @staticmethod
    def ordinary(rng, dtype, layout, is_emulated):
        """A small product of dense matrices, as most programs make."""
        shape = pick(rng, ["small"] * 7 + ["long K"])
        sizes = draw_sizes(rng, shape, is_emulated)
        return Problem(shape, sizes, dtype, widest(dtype), f"{layout}n", ("dense",) * 3)

    @staticmethod
    def varied(rng, dtype, layout, is_emulated):
        shape = pick(rng, SHAPES)
        sizes = list(draw_sizes(rng, shape, is_emulated))
        # A narrow result would round small errors away, so half of them are as wide as the sums.
        out = pick(
            rng, [widest(dtype)] * 5 + ["bf16", "bf16", "f16", "f32", pick(rng, data.DTYPES)]
        )
        alignments = [pick(rng, [*ALIGNMENTS, GAPPED]) for _ in range(3)]
        if rng.random() < 0.5:
            alignments = [pick(rng, ["128 bytes", "16 bytes"])] * 3
            sizes[:3] = [n if rng.random() < 0.3 else -(-n // 16) * 16 for n in sizes[:3]]
        layout += pick(rng, "nnnt")
        epilogue = pick(rng, ["none"] * 3 + list(EPILOGUES))
        options = pick(rng, [{}] * 16 + list(OPTIONS))
        shares_b = rng.random() < 0.2
        features = [pick(rng, ["ragged M", "ragged M", "ragged K"])] * (rng.random() < 0.3)
        if features:
            most = MOST_GROUP_ELEMENTS // (sizes[1] * max(sizes[0], sizes[2]))
            sizes[3] = max(min(pick(rng, GROUP_COUNTS[: 4 if is_emulated else None]), most), 1)
        chance = 0.3 if features else 0.05
        features += [name for name in ("gather", "scatter") if rng.random() < chance]
        features = [name for name in features if (name, epilogue) != ("scatter", "choices")]
        is_fp8 = dtype.startswith("e")
        if dtype not in ("f64", "s8") and rng.random() < (0.5 if is_fp8 else 0.05):
            features.append(pick(rng, BLOCKS))
            sizes[2] = min(sizes[2], LONGEST_SCALED * 3 // 4)
        elif dtype in ("f16", "bf16") and "ragged K" not in features and rng.random() < 0.5:
            features.append(pick(rng, PACKINGS))
            # With two Bs, an epilogue adds up three sums.
            sizes[2] = min(sizes[2], LARGEST_EXACT_SUM // (SMALL_WHOLE * LARGEST_PACKED) * 3 // 4)
        stays_whole = not {"ragged M", "ragged K", *BLOCKS}.isdisjoint(features)
        if (
            not stays_whole
            and "block" not in epilogue
            and epilogue != "two Bs"
            and rng.random() < 0.15
        ):
            features.append("parts")
            sizes[1], shares_b, layout = (
                -(-sizes[1] // 64) * 64 + 64,
                True,
                f"{layout[0]}t{layout[2]}",
            )
            alignments[1] = alignments[1].replace(GAPPED, "dense")
        if dtype not in ("f64", "s8") and rng.random() < 0.15:
            features.append("update")
        if sizes[3] > 1 and "ragged M" not in features and rng.random() < 0.5:
            features.append("batch innermost")
        described = (tuple(alignments), shares_b, epilogue, options, tuple(features))
        return Problem(shape, tuple(sizes), dtype, out, layout, *described)

    def resized(self, rng):
        """Other sizes with the same alignment, which the same kernel must take too."""
        sizes = [n + 16 * int(rng.integers(-(n // 32), n // 64 + 1)) for n in self.sizes[:3]]
        sizes[1] = self.sizes[1] if "parts" in self.features else sizes[1]
        return dataclasses.replace(self, sizes=(*sizes, self.sizes[3]))

    def _largest_factor(self):
        """As large as keeps the sums exact and the result in range, so that every bit counts."""
        a_dtype = FACTORS[self.dtype][0]
        is_narrow = self.out not in ("f64", "f32", "s32") or a_dtype not in LARGEST_WHOLE
        if is_narrow or (BLOCKS | PACKINGS).keys() & self.features:
            return SMALL_WHOLE
        if (self.dtype, self.out) == ("f64", "f64") or (self.dtype, self.epilogue) == (
            "s8",
            "none",
        ):
            return LARGEST_WHOLE[a_dtype]
        return min(math.isqrt(LARGEST_EXACT_SUM // self.sizes[2]), LARGEST_WHOLE[a_dtype])

    def _scale(self, rng, a, bs, keywords):
        """Adds any scales to the keywords, and returns the factors with those applied."""
        a_block, b_block = next((BLOCKS[x] for x in self.features if x in BLOCKS), (None, None))
        dtype = pick(rng, ["f32", "f32", "bf16", "e8m0"])

        def draw(factor, block):
            scale = scaled.scales(rng, factor, block, dtype, whole=True)
            return data.laid_out(scale, pick(rng, "nt"))

        if a_block:
            keywords |= {"a_scale": draw(a, a_block), "a_block": a_block}
            a = scaled.applied(a, keywords["a_scale"], a_block)
        if b_block:
            drawn = tuple(draw(b, b_block) for b in bs)
            keywords |= {"b_scale": drawn if len(bs) > 1 else drawn[0], "b_block": b_block}
            bs = [scaled.applied(*pair, b_block) for pair in zip(bs, drawn, strict=True)]
        return a, bs

    def make(self, rng):
        """tw.matmul's arguments and keywords, and its right results."""
        m, n, k, entries = self.sizes
        cuts_m, cuts_k = ("ragged M" in self.features), ("ragged K" in self.features)
        batch = (entries,) if cuts_k or (entries > 1 and not cuts_m) else ()
        text, evaluate = EPILOGUES[self.epilogue]
        keywords = dict(self.options)
        index_dtype = pick(rng, [np.int32, np.int64])

        def whole(shape, largest):
            return rng.integers(-largest, largest + 1, shape, np.int32).astype(np.float64)

        def place(values, dtype, which):
            return laid_out(rounded(values, dtype), self.layout[which], self.alignments[which])

        a_rows = m // 2 + 1 if "gather" in self.features else m
        a = whole((*(() if cuts_k else batch), a_rows, k), self._largest_factor())
        b_batch = (entries,) if cuts_m else () if cuts_k or self.shares_b else batch
        bs = [whole((*b_batch, k, n), self._largest_factor()) for _ in range(1 + ("acc2" in text))]
        if self.dtype == "split" and self._largest_factor() > SMALL_WHOLE:
            # A few elements need a second limb. Two such may not meet, or a sum would not be exact.
            a, bs = a.clip(-3, 3), [b.clip(-3, 3) for b in bs]
            for x in (a[..., :: k // 8 + 2], *(b[..., 1 :: k // 8 + 2, :] for b in bs)):
                x += whole(x.shape, 2**14)
        cuts = rng.permutation(np.arange(64, n, 64))[: 2 * ("parts" in self.features)]
        widths = np.diff([0, *sorted(cuts), n])
        weights = [
            packed.draw(rng, (*b.shape[:-1], width), *PACKINGS[name], self.layout[1], whole=True)
            for name in PACKINGS.keys() & self.features
            for b in bs
            for width in widths
        ]
        bs = [each.values() for each in weights] or bs
        bs = [np.concatenate(bs, -1)] if len(cuts) else bs
        read, read_bs = self._scale(rng, a, bs, keywords)
        if "gather" in self.features:
            keywords["rows"] = rng.integers(0, a_rows, m).astype(index_dtype)
            read = read[..., keywords["rows"], :]
        if cuts_m or cuts_k:
            keywords["offsets"] = grouped.uneven_ends(rng, entries, m if cuts_m else k, index_dtype)
        spans = grouped.spans(keywords.get("offsets", np.array([m])))

        def multiply(b):
            if cuts_m:
                parts = [read[start:end] @ b[group] for group, (start, end) in enumerate(spans)]
                return np.concatenate(parts)
            return np.stack([read[:, i:j] @ b[i:j] for i, j in spans]) if cuts_k else read @ b

        # Adding 0 turns the -0 of a lone product into the +0 that a sum gives.
        values = {name: multiply(b) + 0 for name, b in zip(("acc", "acc2"), read_bs, strict=False)}
        if "update" in self.features:
            rank, dtype = pick(rng, RANKS), pick(rng, ["f16", "bf16"])
            u, v = whole((*batch, m, rank), SMALL_WHOLE), whole((*b_batch, rank, n), SMALL_WHOLE)
            keywords["a_update"] = laid_out(rounded(u, dtype), "n", self.alignments[0])
            keywords["b_update"] = place(v, dtype, 1)
            update = parts.update_of(u, v, keywords["offsets"] if cuts_m else None)
            values["acc"] += update[..., : values["acc"].shape[-2], :]
        shapes = {"bias": (n,), "row": (m,), "c": (*batch, m, n)}
        operands = {name: whole(shape, 8) for name, shape in shapes.items() if f" {name}[" in text}
        values |= operands
        if "n <= m" in text:
            values["m"], values["n"] = np.ogrid[:m, :n]

        if k > LONGEST_FAST_ACCUM:
            keywords.pop("fast_accum", None)
        if self.dtype in ("tf32", "split"):
            keywords["precision"] = self.dtype
        if "scalar" in text:
            values["scalar"] = keywords["scalar"] = 5
        for name, x in operands.items():
            dtype = self.out if self.out in LARGEST_WHOLE else "bf16"
            keywords[name] = place(x, dtype, 2) if name == "c" else data.laid_out(rounded(x, dtype))

        stored = reference.outputs_of(reference.parse(text))
        indices = [s.indices for s in stored]
        outputs = by_groups(evaluate, values, indices, spans, m) if cuts_m else evaluate(**values)

        def dtype_of(statement):
            if statement.indices == "mn" and statement.block == 1:
                return self.out
            reduced = "f64" if self.dtype == "f64" else "f32"
            return "s32" if reference.reduction_of(statement) == "argmax" else reduced

        right = [rounded(x, dtype_of(s)) for x, s in zip(outputs, stored, strict=True)]
        a_dtype, b_dtype = FACTORS[self.dtype]
        pieces = (x for whole_b in bs for x in np.split(whole_b, sorted(cuts), -1))
        b = tuple(weights or (place(x, b_dtype, 1) for x in pieces))
        if len(cuts):
            b, keywords["b_more"] = b[:1], b[1:]
        arguments = place(a, a_dtype, 0), b if len(b) > 1 else b[0], text
        if stored[0].name != "out":
            return arguments, keywords, right

        # What the call does not write keeps its poison.
        out = data.poisoned((*batch, m + 3 * ("scatter" in self.features), n), self.out)
        keywords["out"] = laid_out(out, self.layout[2], self.alignments[2])
        if "batch innermost" in self.features:
            keywords["out"] = data.batch_innermost(out)
        targets = np.arange(m)
        if "scatter" in self.features:
            targets = keywords["out_rows"] = (rng.permutation(m + 5)[:m] - 2).astype(index_dtype)
        written = np.flatnonzero(targets[: spans[-1][1] if cuts_m else m] >= 0)
        out[..., targets[written], :] = right[0][..., written, :]
        right[0] = out
        return arguments, keywords, right
