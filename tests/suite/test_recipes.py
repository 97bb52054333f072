"""The recipes of docs/epilogue.md, run as they are written there."""

import functools
import re
from types import SimpleNamespace

import numpy as np
import pytest

import tilewright as tw
from bench.recipes import read_recipes, run_recipe
from support import data, forcing, intervals

RECIPES = {re.sub(r"\W+", "-", title.lower()): code for title, code in read_recipes().items()}
SCHEDULES = ["tile=128x64", "kernel=portable", "tile=64x64,teams=2", "tile=64x48,swap=1"]


def run(backend, rng, name, shape, **options):
    def new(shape, dtype):
        values = data.normal(rng, shape, dtype)
        # A gap after each matrix keeps the batch from running as one tall one.
        padded = np.concatenate([values, values], axis=-2) if len(shape) > 2 else values
        return data.laid_out(padded, multiple=16)[tuple(map(slice, shape))]

    return run_recipe(RECIPES[name], functools.partial(backend.check, **options), new, shape)


@pytest.mark.host
def test_all_are_found():
    assert len(RECIPES) == 12


@pytest.mark.parametrize("name", RECIPES)
def test_recipe(backend, rng, name):
    for batch in backend.pick([(2,)], [(), (2,), (2, 3)]):
        run(backend, rng, name, (*batch, 200, 176, 328))


@pytest.mark.device
@pytest.mark.parametrize("name", RECIPES)
def test_recipe_with_a_batch_and_a_split(backend, rng, name):
    first = 2 * list(RECIPES).index(name) % len(SCHEDULES)
    for schedule in filter(forcing.allows, backend.pick(SCHEDULES[first : first + 2], SCHEDULES)):
        if "acc2" in RECIPES[name]:
            schedule = schedule.replace("swap=1", "swap=0")
        if "block_max" in RECIPES[name]:
            schedule = re.sub(r"x\d+", "x128", schedule)
        for split in ("stream-k", "3,fixup=kernel"):
            run(backend, rng, name, (2, 136, 144, 1040), schedule=f"{schedule},split={split}")


@pytest.mark.host
def test_the_backward_recipe_is_the_derivative(backend, rng):
    name = next(name for name in RECIPES if "backward" in name)
    made = run(backend, rng, name, (2, 40, 48, 32), out_dtype="f32")
    dy, w, pre = (made[name].astype(np.float64) for name in ("dy", "w_next", "pre"))
    step = 1e-5
    above, below = (intervals.exact("gelu", pre + side * step) for side in (1, -1))
    gradient = dy @ w * (above - below) / (2 * step)
    np.testing.assert_allclose(made["dpre"], gradient, atol=1e-4)
    np.testing.assert_allclose(made["dbias"], gradient.sum((0, 1)), atol=1e-3)


@pytest.mark.host
def test_the_loss_recipe_is_the_cross_entropy(rng):
    x, w = data.normal(rng, (20, 32), "f32"), data.normal(rng, (50, 32), "f32")
    target = rng.integers(0, 50, 20)
    made = {"tw": tw, "x": x, "w": w, "target": target}
    exec(next(code for name, code in RECIPES.items() if "loss" in name), made)
    odds = np.exp(x.astype(np.float64) @ w.T)
    loss = -np.log(odds[np.arange(20), target] / odds.sum(1))
    np.testing.assert_allclose(made["loss"], loss, 1e-5, 1e-5)


@pytest.mark.host
def test_the_layers_recipes_are_what_their_titles_say(rng):
    def made(word):
        code = next(code for name, code in RECIPES.items() if word in name)
        found = run_recipe(code, tw.matmul, functools.partial(data.normal, rng), (9, 256, 256))
        return SimpleNamespace(**{name: np.float64(x) for name, x in found.items() if np.ndim(x)})

    def assert_near(actual, expected, tolerance=0.01):
        assert np.linalg.norm(actual - expected) < tolerance * np.linalg.norm(expected)

    v = made("rmsnorm")
    h = v.x @ v.w.T + v.residual
    assert_near(v.y, h / np.sqrt(np.mean(h * h, 1, keepdims=True)) * v.gamma @ v.w_down.T)
    v = made("rope")
    q = v.x @ v.w_q.swapaxes(1, 2)
    turned = np.concatenate([-q[..., 128:], q[..., :128]], 2)
    assert_near(v.q, q * np.tile(v.cos, 2) + turned * np.tile(v.sin, 2))
    v = made("cache")
    assert_near(v.cache[5:], v.x @ v.w.T)
    v = made("fp8-mlp")
    h = intervals.exact("silu", v.x @ v.w_gate.T) * (v.x @ v.w_up.T)
    assert_near(v.y, h @ (v.w_down_fp8 * np.kron(v.down_scale, np.ones((128, 128)))).T, 0.04)
