"""The faults that run.py plants in the device code, and the tests that must catch each."""

import re
from typing import NamedTuple


class Mutant(NamedTuple):
    file: str  # in device/
    right: str  # occurs exactly once there; comments and the amount of white space do not matter
    wrong: str
    tests: str  # a `pytest -k` expression

    def plant(self, code):
        """The code with the fault at the first place that matches, and how many places match."""
        code = re.sub(r"//.*", "", code)
        pattern = re.compile(r"\s+".join(map(re.escape, self.right.split())))
        return pattern.sub(lambda _: self.wrong, code, count=1), len(pattern.findall(code))


PLAIN = "small_integers and 128x256 and stmatrix-nt"
CLUSTERED = "small_integers and 128x256 and 2x1"
DIRECT = "small_integers and 128x128 and direct-nt"
PING_PONG = "small_integers and 64x128"
DEEP = "every_piece_of_a_deep_split"
PORTABLE = "any_tile_and_layout and bf16"
WARP_SPLITS = "groups_divide and bf16"
RELAYED = "test_path and portable-unaligned"
DOT = "any_grid_layout and bf16"
ADDEND = "accumulating_in_place and bf16"
TIES = "ties_and_special and rows-f32"
REFILLED = "test_path and hopper-refill"
TWO_BS = "test_recipe and swiglu and split"
IDLE_CTA = "nothing_to_do and 2x1"
ANY_SMS = "any_number_of_sms and stream-k"
UNALIGNED = "unaligned_results and bf16"
GROUPED = "test_path and hopper-grouped and not swapped and not cluster and not k"
GROUP_OPERANDS = "a_group_is_a_batch_entry and hopper"
RAGGED_K = "nothing_outside_a_group and hopper"
GATHER = "test_path and hopper-gather"
SCALE_RING = "scales_keep_step"
SCALED_K = "another_groups_nan_scale"
PACKED = "test_paths and hopper and u4"
LIMBS = "test_split_precision"
WRONG_INDICES = "wrong_values_keep and hopper"

MUTANTS = {
    # ---- The ring ----
    "producer-skips-wait": Mutant(
        "loops/hopper.h",
        "barrier_wait(empty_barrier(ring.stage), ring.phase); load_",
        "load_",
        PLAIN,
    ),
    "consumer-skips-wait": Mutant(
        "loops/hopper.h",
        "await_stage(ring, &window, team); multiply_stage(sums,",
        "multiply_stage(sums,",
        PLAIN,
    ),
    "stage-released-early": Mutant("loops/hopper.h", "wgmma_wait(1);", "wgmma_wait(2);", PLAIN),
    "wrong-first-phase": Mutant(
        "loops/hopper.h", "Ring ring = {0, 1};", "Ring ring = {0, 0};", PLAIN
    ),
    "phase-never-flips": Mutant("micro/ring.h", "ring->phase ^= 1;", "", PLAIN),
    "turn-not-awaited": Mutant(
        "loops/hopper.h",
        "barrier_wait(turn_barrier(team),",
        "(void)(turn_barrier(team) +",
        PING_PONG,
    ),
    # ---- Clusters and launches ----
    "peers-not-counted": Mutant(
        "loops/hopper.h", "TILE_WARPS * CLUSTER);", "TILE_WARPS);", CLUSTERED
    ),
    "no-fence-after-init": Mutant("loops/hopper.h", "fence_barrier_init();", "", CLUSTERED),
    "cluster-leaves-early": Mutant(
        "loops/hopper.h", "await_releases(ring);", "sync_cluster_relaxed();", CLUSTERED
    ),
    "previous-kernel-not-awaited": Mutant(
        "loops/hopper.h",
        "wait_for_previous_kernel(); let_next_kernel_start();",
        "let_next_kernel_start();",
        PLAIN,
    ),
    # ---- Edges of the operands ----
    "edge-map-unused": Mutant(
        "loops/load_stage.h", "&p->factor_maps[factor].edge : whole", "whole : whole", PLAIN
    ),
    "edge-map-for-whole-box": Mutant(
        "loops/load_stage.h", "feed.wanted < box", "feed.wanted <= box", CLUSTERED
    ),
    "edge-map-of-first-b": Mutant(
        "loops/load_stage.h", "factor_maps[factor].edge", "factor_maps[factor > 0].edge", TWO_BS
    ),
    "edge-box-not-counted": Mutant(
        "loops/load_stage.h", "(live + BOX_SIDE - 1) & -BOX_SIDE", "live & -BOX_SIDE", CLUSTERED
    ),
    "idle-cta-expects-lines": Mutant(
        "loops/load_stage.h", "- start, 0);", "- start, 1);", IDLE_CTA
    ),
    # ---- wgmma ----
    "no-wgmma-fence": Mutant("micro/wgmma.h", "wgmma_fence();", "", PLAIN),
    "sums-read-early": Mutant("micro/wgmma.h", "wgmma_wait(0);", "wgmma_wait(1);", PLAIN),
    "descriptor-swizzle": Mutant("micro/wgmma.h", "swizzle_128 = 1;", "swizzle_128 = 2;", PLAIN),
    "descriptor-stride": Mutant(
        "micro/wgmma.h", "= 8 * SWIZZLE_BYTES;", "= 4 * SWIZZLE_BYTES;", PLAIN
    ),
    "descriptor-keeps-rank": Mutant("micro/wgmma.h", " & 0x3FFFF", "", CLUSTERED),
    # ---- The epilogue ----
    "no-proxy-fence": Mutant("epilogue/store.h", "fence_async_proxy();", "{}", PLAIN),
    "no-fence-before-refill": Mutant("epilogue/epilogue.h", "fence_async_proxy();", "{}", REFILLED),
    "slot-reused-early": Mutant(
        "epilogue/store.h",
        "tma_store_wait(STORE_SLOTS - 1);",
        "tma_store_wait(STORE_SLOTS);",
        PLAIN,
    ),
    "exit-before-stores": Mutant("epilogue/epilogue.h", "tma_store_wait(0);", "{}", PLAIN),
    "staging-swizzle": Mutant("micro/swizzle.h", "start >> 7", "start >> 8", PLAIN),
    "no-edge-check": Mutant(
        "epilogue/slab.h", "value_row(value) < row_end(p, at) - at.row &&", "", DIRECT
    ),
    "copy-overruns-row": Mutant("epilogue/store.h", "byte < end)", "byte <= end)", UNALIGNED),
    "carry-from-own-slot": Mutant(
        "epilogue/store.h",
        "may_be_negative && byte < 0 ? slab.before : slab.slot",
        "slab.slot",
        UNALIGNED,
    ),
    "carry-into-first-slab": Mutant(
        "epilogue/store.h", "is_leftmost && slab.is_first && byte < 0", "0", UNALIGNED
    ),
    "elements-overrun-rows": Mutant(
        "epilogue/store.h", "if (row < rows)", "if (row <= rows)", UNALIGNED
    ),
    "last-carry-dropped": Mutant("epilogue/store.h", "lanes > 1", "0", UNALIGNED),
    "edge-slab-not-last": Mutant(
        "epilogue/epilogue.h", "|| col_end(p, at) - at.col <= SLAB_N", "", UNALIGNED
    ),
    "addend-parity": Mutant("epilogue/load.h", "ring->taken / LOAD_SLOTS % 2", "1", ADDEND),
    # ---- The portable kernel ----
    "copies-not-awaited": Mutant(
        "loops/portable.h", "wait(STAGES - 2);", "wait(STAGES - 1);", PORTABLE
    ),
    "no-barrier-between-stages": Mutant("loops/portable.h", "2); sync_block();", "2);", PORTABLE),
    "warp-splits-not-awaited": Mutant(
        "loops/portable.h",
        "sync_block(); if (own_warp_split()",
        "if (own_warp_split()",
        WARP_SPLITS,
    ),
    "warp-splits-share-a-part": Mutant(
        "loops/portable.h", "own_warp_split() * element_offset", "0 * element_offset", WARP_SPLITS
    ),
    "relay-overruns-line": Mutant("loops/relay.h", "pass, i * FACTOR_SIZE))", "pass, 0))", RELAYED),
    "copy-overruns-lines": Mutant("micro/copy.h", "pass) < lines;", "pass) <= lines;", PORTABLE),
    "swizzle-added": Mutant("micro/tile.h", "(home ^ chunk)", "(home + chunk)", PORTABLE),
    # ---- The dot kernel ----
    "dot-overruns-k": Mutant("loops/dot.h", "< reader->k_left", "<= reader->k_left", DOT),
    "dot-sums-not-awaited": Mutant(
        "loops/dot.h", "sync_block(); if (has_slab)", "if (has_slab)", DOT
    ),
    "dot-sums-overwritten": Mutant("loops/dot.h", "tile); sync_block();", "tile);", DOT),
    # ---- Groups, gathers and scatters ----
    "offsets-read-early": Mutant("schedule/place.h", "wait_for_previous_kernel();", "", GROUPED),
    "offsets-not-clamped": Mutant(
        "tensor.h", "end < size ? (int)end : size", "(int)end", WRONG_INDICES
    ),
    "offsets-may-fall": Mutant(
        "schedule/group_table.h", "ends[i] = greater(ends[i], position);", "", WRONG_INDICES
    ),
    "index-not-checked": Mutant(
        "tensor.h", "(u64)index < (u32)from->bound", "index >= 0", WRONG_INDICES
    ),
    "empty-k-has-no-step": Mutant(
        "schedule/group_table.h",
        "/ UNIT, 1)",
        "/ UNIT, 0)",
        "a_split_is_right_for_any and portable",
    ),
    "tma-overruns-group": Mutant(
        "epilogue/store.h", "|| !slab_is_in_one_group(slab.at)", "", GROUPED
    ),
    "rest-not-cleared": Mutant("epilogue/store_lines.h", "!to->clears ||", "1 ||", GROUP_OPERANDS),
    "supplied-rest-cleared": Mutant(
        "epilogue/reduce.h", "!is_past || p->clears", "1", GROUP_OPERANDS
    ),
    "groups-share-a-slab": Mutant(
        "epilogue/reduce.h", "start / SIDE + group", "start / SIDE", GROUP_OPERANDS
    ),
    "only-a-is-cleared": Mutant("loops/ragged.h", "ACC_SETS * B_BYTES, B_MN", "0, B_MN", RAGGED_K),
    "start-of-k-not-cleared": Mutant("loops/ragged.h", "window->first > 0 ||", "", RAGGED_K),
    "clearing-not-awaited": Mutant(
        "loops/ragged.h", "sync_named(1 + team, TILE_WARPS * WARP_SIZE);", "", RAGGED_K
    ),
    "gather-handed-over-early": Mutant(
        "loops/gather.h", "wait(GATHER_LAG);", "wait(GATHER_LAG + 1);", GATHER
    ),
    "gather-has-no-fence": Mutant("loops/gather.h", "fence_async_proxy();", "", GATHER),
    # ---- Block scales ----
    "scales-overwritten-early": Mutant("loops/promote.h", "if (run == 0)", "if (0)", SCALE_RING),
    "scales-not-awaited": Mutant("loops/hopper.h", "GATHERERS + SCALED", "GATHERERS", SCALE_RING),
    "scale-of-another-group": Mutant(
        "loops/scale.h", "greater(k, RAGGED == RAGGED_K ? at.start : 0)", "k", SCALED_K
    ),
    "head-not-cleared": Mutant("loops/portable.h", "K_GRAIN > 1 &&", "0 &&", SCALED_K),
    # ---- Packed weights ----
    "bricks-released-early": Mutant(
        "loops/bricks.h",
        "if (slice == 0 && step > 0) release_stage(previous, lane_index());",
        "if (slice == 0) release_stage(ring->stage, lane_index());",
        PACKED,
    ),
    "bricks-overtake-loads": Mutant("loops/bricks.h", "if (!prefetches)", "if (0)", PACKED),
    "unpacked-not-fenced": Mutant("loops/bricks.h", "wgmma_fence();", "", PACKED),
    "batch-overwritten-early": Mutant("loops/bricks.h", "wgmma_wait(1);", "wgmma_wait(9);", PACKED),
    "bricks-past-the-end": Mutant(
        "loops/bricks.h", "smaller(p->m - tile.row, TILE_M)", "TILE_M", PACKED
    ),
    # ---- Stream-K ----
    "last-of-equals": Mutant(
        "epilogue/total.h", "total.second = op_minimum(", "total.second = op_maximum(", TIES
    ),
    "infinity-shifts": Mutant(
        "epilogue/total.h", "== infinity() ? 0 : greatest", "< 0 ? 0 : greatest", TIES
    ),
    "earlier-slabs-forgotten": Mutant(
        "epilogue/reduce_slab.h", "&& !slab.is_first", "&& 0", "test_path and choices"
    ),
    "nan-never-wins": Mutant("epilogue/total.h", "|| x != x", "", TIES),
    "index-ignores-first-lane": Mutant(
        "epilogue/epilogue.h", "at.col - slab->first_lane", "at.col", "indices_count and swap"
    ),
    "flag-not-awaited": Mutant("schedule/fixup.h", "flag_wait(flag, p->token);", "", DEEP),
    "flag-raised-early": Mutant(
        "schedule/fixup.h", "FIXUP_OWNER) { sync_warp();", "FIXUP_OWNER) {", PLAIN
    ),
    "wrong-flag-awaited": Mutant(
        "schedule/fixup.h", "piece - (u32)back,", "piece + 1 - (u32)back,", DEEP
    ),
    "ranks-share-a-slot": Mutant("schedule/fixup.h", "CLUSTER + (u32)rank)", "CLUSTER)", CLUSTERED),
    "piece-left-out": Mutant(
        "schedule/dense.h",
        "piece_start(p, piece) > work->tile * p->steps.value",
        "piece_start(p, piece) > work->tile * p->steps.value + p->steps.value / 2",
        DEEP,
    ),
    "remainder-dropped": Mutant(
        "schedule/dense.h", "+ divide(piece * p->extra_steps, p->pieces)", "", PLAIN
    ),
    "rotation-never-wraps": Mutant(
        "schedule/dense.h", "ahead : ahead - p->steps.value", "ahead : ahead", PLAIN
    ),
    "partial-tile-rotated": Mutant(
        "schedule/dense.h",
        "steps == p->steps.value && cursor->done < steps",
        "cursor->done < steps",
        ANY_SMS,
    ),
    "finisher-reads-extra-piece": Mutant(
        "schedule/fixup_kernel.h", "done + j < count", "done + j <= count", DEEP
    ),
    # ---- Limbs, and functions of f32 ----
    "low-limbs-of-b-unused": Mutant(
        "loops/stage_product.h", "2 * (depth - slice / 2) +", "2 * (depth - slice / 2) % 3 +", LIMBS
    ),
    "infinite-high-limb": Mutant(
        "repack.h", "const float one = 1;", "const float one = 1e30F * 1e30F;", LIMBS
    ),
    "exp-loses-a-part-of-log-2": Mutant("epilogue/precise.h", "1.9046542e-09F", "0", "worst_error"),
}
