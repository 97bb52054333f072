"""Each check fires on a faulty kernel, and stays silent on the same kernel without the fault."""

import numpy as np
import pytest
from standin import Buffer, DriverError, run, tensor_map

SEEDS = 12

CONSTANTS = """
enum { LIMBS = 0, MMA_N = 8, A_DTYPE = BF16, B_DTYPE = BF16, A_MN_MAJOR = 0, B_MN_MAJOR = 0 };
#define BAR (s + 16376)
#define TILE (0x4000004000010000ULL | (s & 0x3FFFF) >> 4)
#define INIT(count) if (t == 0) { barrier_init(BAR, count); fence_barrier_init(); } sync_block();
#define LOAD(inner) barrier_arrive_expect(BAR, 1024); tma_load(s, &p->map, inner, 0, 0, BAR, 0);
#define STORE tma_store(&p->map, 0, 0, 0, s, 0); tma_store_commit();
#define MMA float acc[4]; wgmma_fence(); wgmma(acc, TILE, TILE, 0); wgmma_commit();
#define FLAG ((u64 *)(p->out + 512))
"""
GROUP = {"threads": 128}
PAIR = {"ctas": 2, "cluster": 2}
TWO = {"ctas": 2, "threads": 64}

PUBLISH = """
    if (cta == 0) { global_store(p->out + 4 * t, 1, 4); %s if (t == 0) flag_release(FLAG, 7); }
    else { if (t < 32) flag_wait(FLAG, 7); %s global_load(p->out + 4 * t, 4); }"""

# Words of the report; a kernel with a gap; the right and the wrong text for it; how to launch it.
CASES = {
    "global-overrun": ("outside every", "global_load(p->out + %s, 4);", "1020", "1024", {}),
    "global-underrun": ("outside every", "global_store(p->out - %s, 0, 1);", "0", "1", {}),
    "prefetch-overrun": ("outside every", "global_prefetch(p->out + %s);", "1023", "1024", {}),
    "global-misaligned": ("misaligned", "global_load_vector(p->out + %s);", "16", "8", {}),
    "shared-overrun": ("outside shared", "shared_store(s + %s, 0, 8);", "16376", "16384", {}),
    "shared-misaligned": ("misaligned", "shared_load(s + %s, 4);", "4", "2", {}),
    "crash": ("crashed", "(void)*(volatile char *)%s;", "p->out", "(u64)t", {}),
    "division": ("by zero", "shared_store(s, (t + 7) / (t + %s), 4);", "1", "0", {}),
    "previous-kernel": (
        "before wait_for_previous_kernel",
        "%s global_load(p->out, 4);",
        "wait_for_previous_kernel();",
        "",
        {"programmatic": True},
    ),
    "divergence": ("diverged", "if (t < %s) shuffle(t, 0); sync_warp();", "32", "5", {}),
    "exited-lanes": ("whole warp", "if (t < %s) shuffle(t, 0);", "32", "5", {}),
    "named-barrier": ("deadlock", "if (t < 64) sync_named(1, %s);", "64", "96", GROUP),
    "named-count": (
        "in use for",
        "if (t < 32) arrive_named(1, 128); else sync_named(1, %s);",
        "128",
        "96",
        GROUP,
    ),
    "register-budget": (
        "deadlock",
        "if (t < 128) give_up_registers(40); else take_registers(%s);",
        "232",
        "240",
        {"threads": 384},
    ),
    "register-count": ("cannot set", "give_up_registers(%s);", "24", "20", GROUP),
    "parity": ("deadlock", "INIT(1) barrier_wait(BAR, %s);", "1", "0", {}),
    "arrivals": ("deadlock", "INIT(%s) barrier_arrive(BAR); barrier_wait(BAR, 0);", "32", "33", {}),
    "surplus-arrival": (
        "more than its 1 arrivals",
        "INIT(1) if (t == 0) { barrier_arrive_expect(BAR, %s); barrier_arrive(BAR); }",
        "0",
        "16",
        {},
    ),
    "uninitialised": (
        "not initialised",
        "if (t == 0) barrier_init(BAR, 1); %s barrier_wait(BAR, 1);",
        "sync_block();",
        "",
        {},
    ),
    "barrier-overwritten": (
        "has been overwritten",
        "INIT(1) shared_store(BAR - %s, 0, 8); barrier_wait(BAR, 1);",
        "8",
        "0",
        {},
    ),
    "init-fence": (
        "no fence after barrier_init",
        "if (t == 0) { barrier_init(BAR, 1); %s LOAD(0) barrier_wait(BAR, 0); }",
        "fence_barrier_init();",
        "",
        {},
    ),
    "peer-not-ready": (
        "no cluster barrier|not initialised",
        "INIT(32) %s barrier_arrive_at(BAR, 1 - cta); sync_cluster();",
        "sync_cluster_relaxed();",
        "",
        PAIR,
    ),
    "peer-exited": (
        "which has exited",
        "INIT(32) sync_cluster(); barrier_arrive_at(BAR, 1 - cta); %s",
        "sync_cluster();",
        "",
        PAIR,
    ),
    "arrival-in-flight": (
        "still be on its way",
        "INIT(32) sync_cluster(); barrier_arrive_at(BAR, 1 - cta); %s",
        "sync_cluster();",
        "sync_cluster_relaxed();",
        PAIR,
    ),
    "peer-rank": ("rank 1 of a cluster of 1", "INIT(32) barrier_arrive_at(BAR, %s);", "0", "1", {}),
    "byte-count": (
        "deadlock",
        """INIT(1) if (t) return; barrier_arrive_expect(BAR, %s);
        tma_load(s, &p->map, 0, 0, 0, BAR, 0); barrier_wait(BAR, 0);""",
        "1024",
        "1040",
        {},
    ),
    "inner-coordinate": (
        "16-byte boundary",
        "INIT(1) if (t == 0) { LOAD(%s) } barrier_wait(BAR, 0);",
        "8",
        "4",
        {},
    ),
    "box-alignment": (
        "misaligned TMA box",
        "if (t == 0) { s += %s; STORE tma_store_wait(0); }",
        "1024",
        "512",
        {},
    ),
    "map-rank": (
        "rank 5 through a map of rank 2",
        "tma_store(&p->map, 0, 0, %s, s, 0); tma_store_commit(); tma_store_wait(0);",
        "0",
        "(int[3]){0}",
        {},
    ),
    "read-before-load": (
        "while a TMA load is writing",
        "INIT(1) if (t == 0) { LOAD(0) } sync_block(); %s shared_load(s, 4); barrier_wait(BAR, 0);",
        "barrier_wait(BAR, 0);",
        "",
        {},
    ),
    "exit-during-load": (
        "exits while a TMA load",
        "INIT(1) if (t == 0) { LOAD(0) } %s",
        "barrier_wait(BAR, 0);",
        "",
        {},
    ),
    "exit-during-store": ("exits while", "if (t == 0) { STORE tma_store_wait(%s); }", "0", "1", {}),
    "store-buffer-reused": (
        "overwrites shared offset",
        "if (t == 0) { STORE } sync_warp(); tma_store_wait(0); %s shared_store(s + 4 * t, 0, 4);",
        "sync_warp();",
        "",
        {},
    ),
    "store-proxy-fence": (
        "no proxy fence",
        "shared_store(s + 4 * t, 0, 4); %s sync_warp(); if (t == 0) { STORE tma_store_wait(0); }",
        "fence_async_proxy();",
        "",
        {},
    ),
    "wgmma-proxy-fence": (
        "no proxy fence",
        "shared_store(s + 4 * t, 0, 4); %s sync_block(); MMA wgmma_wait(0);",
        "fence_async_proxy();",
        "",
        GROUP,
    ),
    "wgmma-operand-overwritten": (
        "overwrites shared offset",
        "INIT(1) MMA %s if (t == 0) { LOAD(0) } barrier_wait(BAR, 0); wgmma_wait(0);",
        "wgmma_wait(0);",
        "",
        GROUP,
    ),
    "wgmma-fence": (
        "no wgmma_fence",
        """MMA wgmma_wait(0); acc[0] = 1; %s
        wgmma(acc, TILE, TILE, 1); wgmma_commit(); wgmma_wait(0);""",
        "wgmma_fence();",
        "",
        GROUP,
    ),
    "wgmma-accumulator-written": (
        "written while wgmma",
        "MMA wgmma_wait(%s); acc[1] = 1; wgmma_wait(0);",
        "0",
        "1",
        GROUP,
    ),
    "wgmma-at-exit": ("exits while wgmma", "MMA wgmma_wait(%s);", "0", "1", GROUP),
    "wgmma-warps-differ": (
        "different operands",
        "s += %s; MMA wgmma_wait(0);",
        "0",
        "t & 32",
        GROUP,
    ),
    "wgmma-warp-missing": ("deadlock", "if (t < %s) { MMA wgmma_wait(0); }", "128", "96", GROUP),
    "wgmma-overrun": ("outside shared", "s += %s; MMA wgmma_wait(0);", "8192", "9216", GROUP),
    "release": ("with no release", PUBLISH % ("%s", "sync_block();"), "sync_block();", "", TWO),
    "acquire": ("with no acquire", PUBLISH % ("sync_block();", "%s"), "sync_block();", "", TWO),
    "write-race": ("race: global write", "global_store(p->out, %s, 4);", "1", "cta", TWO),
    "wait-for-later-cta": (
        "deadlock",
        "if (cta == %s) flag_release(FLAG, 7); else flag_wait(FLAG, 7);",
        "0",
        "1",
        TWO,
    ),
}


def reports(body, launch, monkeypatch):
    found = []
    for seed in range(SEEDS):
        monkeypatch.setenv("TILEWRIGHT_EMULATOR_SEED", str(seed))
        matrix = Buffer(np.zeros((8, 64), np.uint16))
        encoded = tensor_map(matrix, (64, 8), span=128)
        out = Buffer(np.zeros(1024, np.uint8))
        try:
            run(body, constants=CONSTANTS, encoded=encoded, out=out, **launch)
        except DriverError as error:
            found.append(str(error))
    return found


@pytest.mark.parametrize("name", CASES)
def test_check(name, monkeypatch):
    report, body, right, wrong, launch = CASES[name]
    found = reports(body % wrong, launch, monkeypatch)
    assert any(words in text for text in found for words in report.split("|")), found
    assert reports(body % right, launch, monkeypatch) == []


def test_deadlock_says_who_waits_for_what(capfd):
    body = (
        "INIT(3) if (t == 0) barrier_arrive(BAR); if (t < 32) barrier_wait(BAR, 0); sync_block();"
    )
    with pytest.raises(DriverError, match="deadlock"):
        run(body, threads=64, constants=CONSTANTS)
    report = capfd.readouterr().err
    assert "threads 0 to 31 wait for the mbarrier at shared offset 16376, parity 0" in report
    assert "threads 32 to 63 wait for the rest of the CTA" in report
    assert "lacks 2 of 3 arrivals" in report


@pytest.mark.parametrize(
    ("shape", "report"),
    [
        ({"box": (8, 257)}, "box side 1"),
        ({"box": (4, 8)}, "box rows of 8 bytes"),
        ({"box": (64, 8), "span": 64}, "exceed the swizzle"),
        ({"box": (8, 8), "strides": (136,)}, "stride 1"),
        ({"box": (8, 8), "strides": (1 << 40,)}, "stride 1"),
        ({"box": (8, 8), "extents": (64, 0)}, "extent 1"),
        ({"box": (8, 8), "extents": ((1 << 32) + 1, 8)}, "extent 0"),
        ({"box": (8, 8), "offset": 8}, "the base"),
        ({"box": (8,) * 6, "extents": (8,) * 6}, "rank is 6"),
    ],
)
def test_tensor_map_limits(shape, report):
    with pytest.raises(DriverError, match=report):
        tensor_map(Buffer(np.zeros((8, 64), np.uint16)), **shape)


@pytest.mark.parametrize(("capability", "kib"), [(80, 163), (86, 99), (90, 227), (120, 99)])
def test_shared_memory_limit(capability, kib, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_EMULATOR_ARCH", str(capability))
    run("", arch=f"sm_{capability}", shared=kib * 1024)
    with pytest.raises(DriverError, match="shared memory exceed"):
        run("", arch=f"sm_{capability}", shared=kib * 1024 + 1)


def test_architecture_limits_instructions_and_binaries(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_EMULATOR_ARCH", "86")
    with pytest.raises(DriverError, match="needs sm_90a"):
        run("wgmma_fence();", arch="sm_80")
    with pytest.raises(DriverError, match="compiled for sm_90"):
        run("")


def test_grid_must_be_whole_clusters():
    with pytest.raises(DriverError, match="cannot form clusters"):
        run("", ctas=3, cluster=2)


def test_warnings_fail_the_compile():
    with pytest.raises(DriverError, match="unused variable"):
        run("int unused;")
