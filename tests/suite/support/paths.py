"""One product for each path through the GPU code, for test_paths.py and the soak."""

from typing import NamedTuple

from support import data, grouped, packed, scaled

# Ragged in every tile, with enough steps of K that pipelines wrap around.
SIZES = (208, 176, 592)
# So few that a CTA takes several tiles, and the last wave is partial.
SMS = 5
GROUPS = 5

GELU = "gelu(acc + bias[n])"
ADDEND = "acc + c[m,n]"
SECOND_OUTPUT = "pre[m,n] = acc + row[m]; relu(pre)"
REDUCTIONS = "each[m] = sum(acc); columns[n] = max(acc); total[] = sum(abs(acc)); acc"
CHOICES = "best[m] = argmax(acc); first[n] = argmax(acc); lse[] = logsumexp(acc - n)"
GATED = "silu(acc) * acc2"
BLOCKED = "s[m,n/128] = block_max(abs(acc), 128) / 448; e4m3(acc / s)"
NORMED = "s[m,n/2] = block_sum(acc * c[m,n], 2); acc * rsqrt(block_sum(acc * acc, 32))"
QUANTISED = "top[] = max(abs(acc)); e4m3(acc * row[m])"


class Path(NamedTuple):
    schedule: str
    epilogue: str = "acc"
    dtype: str = "bf16"
    layout: str = "nt"
    out: str | None = None
    batch: tuple = ()
    aligned: bool = True  # or else no row of any operand or result is
    ragged: str = ""  # the size that is cut into groups: "m" or "k"
    gathers: bool = False
    scatters: bool = False
    blocks: tuple = ()  # of A's scales, and of B's
    packing: tuple = ()  # packed.draw's arguments, from the format on
    parts: bool = False  # B has two more, and each of the three has 64 columns
    rank: int = 0  # of an update
    drafts: bool = False  # the result's batch is innermost

    def problem(self, rng, m, n, k):
        """tw.matmul's arguments and keywords. The sizes are multiples of 16."""
        if not self.aligned:
            m, n, k = m + 1, n + 3, k + 5
        n = 64 if self.parts else n
        dtype = "f32" if self.dtype in ("tf32", "split") else self.dtype
        multiple = 16 if self.aligned else 1
        batch = (GROUPS,) if self.ragged == "k" else self.batch
        a_shape = (*self.batch, m // 2 if self.gathers else m, k)
        b_shape = ((GROUPS,) if self.ragged == "m" else self.batch) + (k, n)
        a, b, b2 = (
            data.laid_out(data.normal(rng, shape, dtype), letter, multiple)
            for shape, letter in zip(
                (a_shape, b_shape, b_shape), self.layout + self.layout[1], strict=True
            )
        )
        if self.packing:
            b, b2 = (packed.draw(rng, b_shape, *self.packing) for _ in range(2))
        n *= 3 if self.parts else 1
        shapes = {"bias[n]": (n,), "row[m]": (m,), "c[m,n]": (*batch, m, n)}
        keywords = {
            text.partition("[")[0]: data.laid_out(data.normal(rng, shape))
            for text, shape in shapes.items()
            if text in self.epilogue
        }
        keywords |= {"schedule": self.schedule, "out_dtype": self.out}
        keywords |= {"precision": self.dtype} if self.dtype in ("tf32", "split") else {}
        keywords |= {"b_more": (b2, b)} if self.parts else {}
        if self.rank:
            keywords["a_update"] = data.laid_out(data.normal(rng, (m, self.rank), "bf16"))
            keywords["b_update"] = data.laid_out(data.normal(rng, (self.rank, n), "bf16"), "t")
        if self.blocks:
            a_block, b_block = self.blocks
            pair = scaled.scales(rng, b, b_block), scaled.scales(rng, b, b_block, "e8m0")
            keywords["a_scale"] = scaled.scales(rng, a, a_block)
            keywords["b_scale"] = pair if "acc2" in self.epilogue else pair[0]
        if self.ragged:
            keywords["offsets"] = grouped.uneven_ends(rng, GROUPS, m if self.ragged == "m" else k)
        if self.gathers:
            keywords["rows"] = rng.integers(0, m // 2, m)
        if self.scatters:
            keywords["out_rows"] = (rng.permutation(m + 9)[:m] - 4).astype("int32")
            keywords["out"] = data.output((*batch, m + 5, n), self.out or "bf16", multiple=multiple)
        if self.drafts:
            keywords["out"] = data.batch_innermost(data.poisoned((*batch, m, n), "bf16"))
        return (a, (b, b2) if "acc2" in self.epilogue else b, self.epilogue), keywords


def _family(kernel, paths):
    return {
        f"{kernel}-{name}": path._replace(schedule=f"kernel={kernel},{path.schedule}")
        for name, path in paths.items()
    }


DEEPSEEK = ((1, 128), (128, 128))
MX = ((1, 32), (32, 1))
WHOLE = "split=none"
STREAM_K = "split=stream-k,occupancy=1"
OWNER = "split=2,fixup=owner"
FINISH = "split=3,fixup=kernel"

_SHARED = {
    "stmatrix": Path(f"tile=128x128,store=stmatrix,{WHOLE}", GELU),
    "smem": Path(f"tile=128x64,store=smem,{WHOLE}", ADDEND, layout="tn", out="f32"),
    "direct": Path(f"tile=64x64,store=direct,{WHOLE}", SECOND_OUTPUT, "f16", "tt"),
    "swapped": Path(f"tile=64x16,swap=1,{WHOLE}", ADDEND),
    "stream-k": Path(f"tile=128x64,cluster=1,{STREAM_K}", ADDEND, layout="nn"),
    "owner": Path(f"tile=128x192,cluster=1,{OWNER}", GELU),
    "finish": Path(f"tile=64x64,{FINISH}", ADDEND, batch=(2,)),
    "reduce": Path(f"tile=64x64,cluster=1,{STREAM_K}", REDUCTIONS, batch=(2,)),
    "choices": Path(f"tile=64x64,slab=16,cluster=1,{STREAM_K}", CHOICES),
    "unaligned": Path(f"tile=64x128,realign=1,{WHOLE}", ADDEND, aligned=False),
    "vectors": Path(f"tile=64x128,realign=1,{WHOLE}", SECOND_OUTPUT),
    "elements": Path(f"tile=64x128,realign=0,{WHOLE}", SECOND_OUTPUT, aligned=False),
    "unaligned-split": Path(f"tile=64x64,{FINISH}", REDUCTIONS, layout="tn", aligned=False),
    "two-bs": Path(f"tile=128x64,cluster=1,{STREAM_K}", GATED),
    "fp8": Path(f"tile=128x64,{WHOLE}", QUANTISED, "e4m3"),
    "blocks": Path(f"tile=64x128,cluster=1,{STREAM_K}", BLOCKED, ragged="m"),
    "blocks-finish": Path(f"tile=64x64,{FINISH}", NORMED, aligned=False),
    "s8": Path(f"tile=64x64,cluster=1,{STREAM_K}", dtype="s8", layout="nn"),
    "tf32": Path(f"tile=64x64,{WHOLE}", dtype="tf32"),
    "grouped": Path(f"tile=128x64,cluster=1,swap=0,{STREAM_K}", ADDEND, ragged="m"),
    "grouped-swapped": Path(f"tile=64x16,swap=1,{WHOLE}", REDUCTIONS, ragged="m", gathers=True),
    "grouped-k": Path(f"tile=128x64,cluster=1,{STREAM_K}", GELU, layout="tn", ragged="k"),
    "grouped-along-k": Path(f"tile=64x64,{WHOLE}", dtype="e4m3", ragged="k"),
    "gather": Path(f"tile=128x64,{WHOLE}", GATED, ragged="m", gathers=True, scatters=True),
    "scaled": Path(f"tile=64x96,swap=0,cluster=1,{STREAM_K}", GELU, "e4m3", blocks=DEEPSEEK),
    "scaled-mx": Path(f"tile=64x32,{WHOLE}", GATED, "e4m3", ragged="m", gathers=True, blocks=MX),
    "scaled-k": Path(
        f"tile=64x16,swap=1,cluster=1,{STREAM_K}", dtype="e5m2", ragged="k", blocks=DEEPSEEK
    ),
    "u4": Path(f"tile=64x16,{STREAM_K}", GELU, packing=("u4", (128, 1), "bf16", 8)),
    "u4-zeros": Path(
        f"tile=128x24,{FINISH}", GATED, "f16", "tn", packing=("u4", (32, 1), "f16", "u8")
    ),
    "e2m1": Path(
        f"tile=64x8,{WHOLE}", GATED, ragged="m", gathers=True, packing=("e2m1", (32, 1), "e8m0")
    ),
    "e2m1-nv": Path(f"tile=64x16,{STREAM_K}", dtype="f16", packing=("e2m1", (16, 1), "e4m3")),
    "packed-s8": Path(
        f"tile=64x32,{FINISH}", REDUCTIONS, aligned=False, packing=("s8", (1024, 1), "f32")
    ),
    "packed-e4m3": Path(
        f"tile=64x32,{WHOLE}", dtype="f16", batch=(2,), packing=("e4m3", (128, 128), "f32")
    ),
    "parts": Path(f"tile=64x32,cluster=1,{STREAM_K}", GELU, parts=True, rank=16),
    "packed-parts": Path(
        f"tile=64x16,{FINISH}", packing=("u4", (128, 1), "bf16", 8), parts=True, rank=5
    ),
    "gather-unaligned": Path(f"tile=64x64,{WHOLE}", aligned=False, gathers=True, scatters=True),
}
_HOPPER = {
    "cluster-2x1": Path(f"tile=128x256,cluster=2x1,{STREAM_K}"),
    "cluster-1x2": Path(f"tile=192x96,cluster=1x2,{FINISH}", layout="tn", out="f32"),
    "cluster-2x2": Path(f"tile=64x64,cluster=2x2,{WHOLE}", batch=(3,)),
    "ping-pong": Path(f"tile=64x128,teams=2,cluster=1,{WHOLE}", GELU),
    "ping-pong-split": Path(f"tile=64x64,teams=2,cluster=2x1,{STREAM_K}", ADDEND),
    "refill": Path(f"tile=64x128,store=direct,slab=8,{WHOLE}", ADDEND),
    "two-ctas": Path(f"tile=64x64,ctas=2,{WHOLE}", batch=(3,)),
    "grouped-cluster": Path(f"tile=64x64,teams=2,cluster=1x2,{STREAM_K}", REDUCTIONS, ragged="m"),
    "limbs": Path(f"tile=128x32,cluster=2x1,{STREAM_K}", dtype="split"),
    "gather-tf32": Path(f"tile=64x32,cluster=2x1,depth=2,{STREAM_K}", dtype="tf32", gathers=True),
    "u4-large": Path(f"tile=256x64,cluster=2x1,{STREAM_K}", packing=("u4", (128, 1), "f16", "u8")),
    "u4-ping-pong": Path(f"tile=64x64,teams=2,{WHOLE}", packing=("u4", (16, 4), "e4m3", "f32")),
    "draft": Path(f"tile=128x128,cluster=1,claim=0,{WHOLE}", GELU, batch=(16,), drafts=True),
    "claims": Path(f"tile=64x64,stages=4,teams=2,cluster=1,claim=1,{WHOLE}", GELU, batch=(4,)),
    "claims-cluster": Path(f"tile=64x64,stages=4,cluster=2x1,claim=1,{STREAM_K}", batch=(3,)),
    "256-rows": Path(f"tile=256x128,cluster=1,{WHOLE}", SECOND_OUTPUT),
}
_PORTABLE = {
    "groups": Path(f"tile=16x16,groups=4,{STREAM_K}", GELU, aligned=False),
    "words": Path(f"tile=64x32,{WHOLE}", dtype="tf32", aligned=False),
    "f32": Path(f"tile=64x64,{STREAM_K}", dtype="f32", layout="nn"),
    "f64": Path(f"tile=64x64,{FINISH}", REDUCTIONS, "f64"),
    "one-warp": Path(f"tile=32x24,warps=1,{WHOLE}", GELU, "f32", "tn", aligned=False),
    "f32-unaligned": Path(f"tile=32x32,{WHOLE}", dtype="f32", aligned=False),
    "f64-fitted": Path(f"tile=80x128,{STREAM_K}", REDUCTIONS, "f64", "tn"),
    "f64-unaligned": Path(f"tile=64x32,{WHOLE}", dtype="f64", layout="tn", aligned=False),
    "fp8-unaligned": Path(f"tile=64x64,{WHOLE}", dtype="e5m2", layout="tt", aligned=False),
}
_DOT = {
    "along-k": Path(f"tile=16x4,warps=4,groups=64,depth=1,swap=0,{STREAM_K}", GELU, aligned=False),
    "one-warp": Path(f"tile=16x2,warps=1,groups=4,depth=3,swap=0,{WHOLE}", GELU, "f32"),
    "across-k": Path(f"tile=32x8,warps=4,groups=8,depth=2,swap=0,{WHOLE}", GATED, "f32", "tn"),
}
PATHS = (
    _family("hopper", _SHARED | _HOPPER)
    | _family("portable", _SHARED | _PORTABLE)
    | _family("dot", _DOT)
)
