"""tw.explain, which needs no GPU."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest

import tilewright as tw
from support import data

pytestmark = pytest.mark.host


def shaped(*shape):
    """Its pages are never touched."""
    return np.empty(shape, data.DTYPES["bf16"])


def explain(m, n, k, epilogue=None, **keywords):
    return tw.explain(shaped(m, k), shaped(n, k).T, epilogue, arch="sm_90a", **keywords)


def test_the_text_and_the_json_name_the_same_schedule():
    before = tw.stats()
    plan = json.loads(explain(1280, 3584, 8192, format="json"))
    assert plan["schedule"] in explain(1280, 3584, 8192)
    times = [candidate["predicted_us"] for candidate in plan["candidates"]]
    assert len(times) > 1
    assert times == sorted(times)
    assert tw.stats() == before


@pytest.mark.parametrize("dynamic", [None, {"m": (1, 64)}], ids=["one size", "a range"])
def test_the_text_names_groups_indices_and_scales(dynamic):
    rows = np.zeros(64, "i4")
    routing = {"offsets": rows[:3], "rows": rows, "out_rows": rows, "out": shaped(80, 256)}
    scales = {"a_scale": np.ones((20, 1), "f4"), "b_scale": shaped(3, 4, 2)}
    factors = shaped(20, 128), shaped(3, 128, 256)
    text = tw.explain(*factors, arch="sm_80", dynamic=dynamic, **routing, **scales)
    assert "K 128, groups 3" in text
    assert text.splitlines()[2:6] == [
        "gather      from an A of 20 rows",
        "scatter     into a result of 80 rows",
        "a_scale     f32, for blocks of 1 of M by all of K",
        "b_scale     bf16, for blocks of 32 of K by 128 of N",
    ]


def test_a_forced_setting_is_kept():
    plan = json.loads(explain(4096, 4096, 4096, schedule="tile=64x48", format="json"))
    assert "tile=64x48" in plan["schedule"].split(",")


def test_the_cpu_explains_itself():
    a = np.empty((64, 64), np.float32)
    assert "cpu" in tw.explain(a, a).lower()
    assert isinstance(json.loads(tw.explain(a, a, format="json")), dict)


def test_the_listing_computes_a_repeated_expression_once():
    assert explain(64, 64, 64, "erf(acc) + erf(acc)", format="ir").count("erf") == 1


def test_the_picture_is_svg():
    picture = ElementTree.fromstring(explain(1280, 3584, 8192, format="svg"))
    assert picture.tag.endswith("svg")


def test_no_epilogue_text_reaches_the_source():
    source = explain(64, 64, 64, "acc * zebra # giraffe", zebra=1.0, format="cuda")
    assert "wgmma" in source
    assert "zebra" not in source
    assert "giraffe" not in source
    assert source == explain(64, 64, 64, "acc*okapi", okapi=2.0, format="cuda")


def test_ptx_is_text_and_a_cubin_is_bytes():
    try:
        cubin = explain(64, 64, 64, format="cubin")
    except tw.MissingDependencyError as error:
        pytest.skip(str(error))
    assert cubin.startswith(b"\x7fELF")
    assert ".target sm_90a" in explain(64, 64, 64, format="ptx")


def test_unknown_formats_and_architectures():
    with pytest.raises(tw.ArgumentValueError, match="svg"):
        explain(64, 64, 64, format="pdf")
    with pytest.raises(tw.Error, match="sm_90a"):
        tw.explain(shaped(8, 8), shaped(8, 8), arch="sm_9000")


@pytest.mark.parametrize(
    ("side", "options", "claims"),
    [(8192, {}, 1), (1024, {}, 0), (8192, {"workspace_limit": 0}, 0)],
)
def test_a_long_launch_claims_its_tiles_if_it_has_a_workspace(side, options, claims):
    a = np.empty((side, side), np.float16)
    assert (
        json.loads(tw.explain(a, a.T, arch="sm_90a", format="json", **options))["claims"] == claims
    )
