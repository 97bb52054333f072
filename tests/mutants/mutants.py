"""The faults that run.py plants in the device code, and the tests that must catch each."""

import re
from typing import NamedTuple


class Mutant(NamedTuple):
    file: str  # in device/
    right: str  # occurs exactly once there; the amount of white space does not matter
    wrong: str
    tests: str  # a `pytest -k` expression

    def pattern(self):
        return re.compile(r"\s+".join(map(re.escape, self.right.split())))


PLAIN = "small_integers and 128x256 and stmatrix-nt"
CLUSTERED = "small_integers and 128x256 and 2x1"
DIRECT = "small_integers and 128x128 and direct-nt"
PING_PONG = "small_integers and 64x128"
DEEP = "every_piece_of_a_deep_split"
PORTABLE = "any_tile_and_layout and bf16"
GROUPS = "groups_divide and bf16"
RELAYED = "test_path and portable-unaligned"
DOT = "any_grid_layout and bf16"
ADDEND = "accumulating_in_place and bf16"
REFILLED = "test_path and hopper-refill"
TWO_BS = "test_recipe and swiglu and split"
IDLE_CTA = "nothing_to_do and 2x1"
ANY_SMS = "any_number_of_sms and stream-k"
UNALIGNED = "unaligned_results and bf16"

MUTANTS = {
    # ---- The ring ----
    "producer-skips-wait": Mutant(
        "hopper.h", "barrier_wait(empty_barrier(ring.stage), ring.phase); load_", "load_", PLAIN
    ),
    "consumer-skips-wait": Mutant(
        "hopper.h",
        "barrier_wait(full_barrier(ring->stage), ring->phase); multiply(sums,",
        "multiply(sums,",
        PLAIN,
    ),
    "stage-released-early": Mutant("hopper.h", "wgmma_wait(1);", "wgmma_wait(2);", PLAIN),
    "wrong-first-phase": Mutant("hopper.h", "Ring ring = {0, 1};", "Ring ring = {0, 0};", PLAIN),
    "phase-never-flips": Mutant("hopper.h", "ring->phase ^= 1;", "", PLAIN),
    "turn-not-awaited": Mutant(
        "hopper.h", "barrier_wait(turn_barrier(team),", "(void)(turn_barrier(team) +", PING_PONG
    ),
    # ---- Clusters and launches ----
    "peers-not-counted": Mutant("hopper.h", "TILE_WARPS * CLUSTER);", "TILE_WARPS);", CLUSTERED),
    "no-fence-after-init": Mutant("hopper.h", "fence_barrier_init();", "", CLUSTERED),
    "cluster-leaves-early": Mutant(
        "hopper.h", "await_releases(ring);", "sync_cluster_relaxed();", CLUSTERED
    ),
    "previous-kernel-not-awaited": Mutant(
        "hopper.h",
        "wait_for_previous_kernel(); let_next_kernel_start();",
        "let_next_kernel_start();",
        PLAIN,
    ),
    # ---- Edges of the operands ----
    "edge-map-unused": Mutant(
        "hopper.h", "feed->live ? map : edge_map", "feed->live ? map : map", PLAIN
    ),
    "edge-map-for-whole-box": Mutant(
        "hopper.h", "line + lines <= feed->live", "line + lines < feed->live", CLUSTERED
    ),
    "edge-map-of-first-b": Mutant("hopper.h", "edge_maps[1 + set]", "edge_maps[1]", TWO_BS),
    "edge-box-not-counted": Mutant(
        "hopper.h", "(live + BOX_SIDE - 1) & -BOX_SIDE", "live & -BOX_SIDE", CLUSTERED
    ),
    "idle-cta-expects-lines": Mutant(
        "hopper.h", "feed->live > 0 ? feed->live : 0", "feed->live > 0 ? feed->live : 1", IDLE_CTA
    ),
    # ---- wgmma ----
    "no-wgmma-fence": Mutant("hopper.h", "wgmma_fence();", "", PLAIN),
    "sums-read-early": Mutant("hopper.h", "wgmma_wait(0);", "wgmma_wait(1);", PLAIN),
    "descriptor-swizzle": Mutant("hopper.h", "swizzle_128 = 1;", "swizzle_128 = 2;", PLAIN),
    "descriptor-stride": Mutant("hopper.h", "= 8 * LINE_BYTES;", "= 4 * LINE_BYTES;", PLAIN),
    "descriptor-keeps-rank": Mutant("hopper.h", " & 0x3FFFF", "", CLUSTERED),
    # ---- The epilogue ----
    "no-proxy-fence": Mutant("store.h", "fence_async_proxy();", "{}", PLAIN),
    "no-fence-before-refill": Mutant("epilogue.h", "fence_async_proxy();", "{}", REFILLED),
    "slot-reused-early": Mutant(
        "store.h", "tma_store_wait(STORE_SLOTS - 1);", "tma_store_wait(STORE_SLOTS);", PLAIN
    ),
    "exit-before-stores": Mutant("epilogue.h", "tma_store_wait(0);", "{}", PLAIN),
    "staging-swizzle": Mutant("slab.h", "start >> 7", "start >> 8", PLAIN),
    "no-edge-check": Mutant("slab.h", "value_row(value) < p->m - at.row &&", "", DIRECT),
    "copy-overruns-row": Mutant("store.h", "byte < end)", "byte <= end)", UNALIGNED),
    "carry-from-own-slot": Mutant(
        "store.h", "may_be_negative && byte < 0 ? slab.before : slab.slot", "slab.slot", UNALIGNED
    ),
    "carry-into-first-slab": Mutant(
        "store.h", "is_leftmost && slab.is_first && byte < 0", "0", UNALIGNED
    ),
    "elements-overrun-rows": Mutant("store.h", "if (row < rows)", "if (row <= rows)", UNALIGNED),
    "last-carry-dropped": Mutant("store.h", "lanes > 1", "0", UNALIGNED),
    "edge-slab-not-last": Mutant("epilogue.h", "|| p->n - at.col <= SLAB_N", "", UNALIGNED),
    "addend-parity": Mutant("load.h", "ring->taken / LOAD_SLOTS % 2", "1", ADDEND),
    # ---- The portable kernel ----
    "copies-not-awaited": Mutant("portable.h", "wait(STAGES - 2);", "wait(STAGES - 1);", PORTABLE),
    "no-barrier-between-stages": Mutant("portable.h", "2); sync_block();", "2);", PORTABLE),
    "groups-not-awaited": Mutant(
        "portable.h", "sync_block(); if (group_index()", "if (group_index()", GROUPS
    ),
    "groups-share-their-part": Mutant(
        "portable.h", "group_index() * element_offset", "0 * element_offset", GROUPS
    ),
    "relay-overruns-line": Mutant("relay.h", "pass, i * INPUT_SIZE))", "pass, 0))", RELAYED),
    "copy-overruns-lines": Mutant("micro/copy.h", "pass) < lines;", "pass) <= lines;", PORTABLE),
    "swizzle-added": Mutant("micro/tile.h", "(home ^ chunk)", "(home + chunk)", PORTABLE),
    # ---- The dot kernel ----
    "dot-overruns-k": Mutant("dot.h", "< reader->depth", "<= reader->depth", DOT),
    "dot-sums-not-awaited": Mutant("dot.h", "sync_block(); if (has_slab)", "if (has_slab)", DOT),
    "dot-sums-overwritten": Mutant("dot.h", "sync_block(); // the sums", "// the sums", DOT),
    # ---- Stream-K ----
    "flag-not-awaited": Mutant("fixup.h", "flag_wait(flag, p->token);", "", DEEP),
    "flag-raised-early": Mutant("fixup.h", "FIXUP_OWNER) { sync_warp();", "FIXUP_OWNER) {", PLAIN),
    "wrong-flag-awaited": Mutant("fixup.h", "piece - (u32)back,", "piece + 1 - (u32)back,", DEEP),
    "ranks-share-a-slot": Mutant("fixup.h", "CLUSTER + (u32)rank)", "CLUSTER)", CLUSTERED),
    "piece-left-out": Mutant(
        "schedule.h",
        "piece_start(p, piece) > work->tile * p->steps.value",
        "piece_start(p, piece) > work->tile * p->steps.value + p->steps.value / 2",
        DEEP,
    ),
    "remainder-dropped": Mutant(
        "schedule.h", "+ divide(piece * p->extra_steps, p->pieces)", "", PLAIN
    ),
    "rotation-never-wraps": Mutant(
        "schedule.h", "ahead : ahead - p->steps.value", "ahead : ahead", PLAIN
    ),
    "partial-tile-rotated": Mutant(
        "schedule.h",
        "steps == p->steps.value && cursor->done < steps",
        "cursor->done < steps",
        ANY_SMS,
    ),
    "finisher-reads-extra-piece": Mutant("finish.h", "done + j < count", "done + j <= count", DEEP),
}
