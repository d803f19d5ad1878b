"""The engines against each other, and against plain torch."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import load_file
from torch.nn import functional

import dqn_cli
from dqn_cli import engines
from dqn_cli.engines.architecture import Architecture
from dqn_cli.settings import Settings


def build(name, architecture, **chosen):
    return engines.build(architecture, Settings(engine=name, device="cpu", **chosen))


def plain_forward(a, weights, inputs):
    """The network as a textbook has it, with indices as one-hot rows."""
    x = (torch.from_numpy(inputs["numbers"]) - weights["shift"]) * weights["scale"]
    for layer in range(len(a.widths)):
        x = functional.linear(x, weights[f"layers.{layer}.weight"], weights[f"layers.{layer}.bias"])
        if layer == 0 and a.lookups:
            one_hot = functional.one_hot(torch.from_numpy(inputs["indices"]).long(), a.table_rows)
            x = x + one_hot.sum(1).float() @ weights["table"]
        if layer < len(a.hidden):
            x = (functional.layer_norm(x, x.shape[1:]) if a.layer_norm else x).relu()
    x = x.view(len(x), -1, a.atoms)
    return x[:, -1:] + x[:, :-1] - x[:, :-1].mean(1, keepdim=True) if a.dueling else x


architectures = st.builds(
    Architecture,
    numbers=st.sampled_from([1, 5, 140]),
    lookups=st.sampled_from([0, 2]),
    table_rows=st.just(3),
    images=st.just({}),
    brightest=st.just({}),
    frame_stack=st.just(1),
    hidden=st.lists(st.sampled_from([7, 16, 85, 150]), max_size=3).map(tuple),
    actions=st.integers(1, 5),
    atoms=st.sampled_from([1, 3]),
    layer_norm=st.booleans(),
    dueling=st.booleans(),
)


def random_inputs(a, rows, rng):
    inputs = {"numbers": rng.standard_normal((rows, a.numbers), np.float32)}
    indices = {"indices": rng.integers(a.table_rows, size=(rows, a.lookups), dtype=np.int32)}
    return inputs | indices if a.lookups else inputs


@pytest.mark.parametrize("name", ["compiled", "torch"])
@settings(max_examples=25)
@given(
    a=architectures,
    rows=st.sampled_from([19, 32, 70]),
    max_norm=st.sampled_from([0, 0.5]),
    decay=st.sampled_from([0, 20]),
)
def test_many_updates_match_autograd_and_torchs_adam(name, a, rows, max_norm, decay):
    rng = np.random.default_rng(0)
    chosen = {"max_grad_norm": max_norm, "weight_decay": decay}
    engine = build(name, a, batch_size=rows, learning_rate=1e-4, **chosen)
    shift, scale = rng.random((2, a.numbers), np.float32)
    engine.load("online", {"shift": shift, "scale": scale})
    weights = {k: torch.tensor(v) for k, v in engine.weights("online").items()}
    learnt = [v.requires_grad_() for k, v in weights.items() if k not in ("shift", "scale")]
    optimizer = torch.optim.AdamW(learnt, lr=1e-4, weight_decay=decay)
    inputs = random_inputs(a, rows, rng)
    for _ in range(30):
        target = 1 + rng.standard_normal((rows, a.actions, a.atoms), np.float32)
        engine.backward(2 * (engine.forward(inputs) - target))
        optimizer.zero_grad()
        (plain_forward(a, weights, inputs) - torch.from_numpy(target)).square().sum().backward()
        torch.nn.utils.clip_grad_norm_(learnt, max_norm or np.inf)
        optimizer.step()
    outputs = engine.predict("online", inputs)
    np.testing.assert_allclose(outputs, plain_forward(a, weights, inputs).detach(), atol=2e-3)
    for key, moment in engine.weights("adam_mean").items():
        if state := optimizer.state.get(weights[key]):
            error = np.linalg.norm(moment - state["exp_avg"].numpy())
            assert error <= 0.02 * float(state["exp_avg"].norm()) + 1e-4, key


@pytest.mark.parametrize("name", ["compiled", "torch"])
def test_only_rows_that_were_looked_up_move_and_followers_follow(name):
    engine = build(name, Architecture(0, 1, 6, {}, {}, 1, (8,), 2), batch_size=2)
    start = engine.weights("online")
    for rows in [1, 1], [4, 2]:
        before = engine.weights("online")["table"]
        engine.backward(engine.forward({"indices": np.int32(rows)[:, None]}) + 1)
        moved = (engine.weights("online")["table"] != before).any(axis=1)
        assert set(np.flatnonzero(moved)) == set(rows)
        engine.blend("target", 1)
    engine.blend("average", 0.25)
    for key, online in engine.weights("online").items():
        np.testing.assert_array_equal(engine.weights("target")[key], online)
        np.testing.assert_allclose(
            engine.weights("average")[key], 0.75 * start[key] + 0.25 * online, atol=1e-6
        )


def test_a_row_has_the_same_bits_in_any_batch():
    a = Architecture(140, 2, 3, {}, {}, 1, (150, 85), 3, layer_norm=True, dueling=True)
    engine, inputs = build("compiled", a), random_inputs(a, 203, np.random.default_rng(0))
    alone = [
        engine.predict("online", {k: v[[i]] for k, v in inputs.items()})[0] for i in range(203)
    ]
    np.testing.assert_array_equal(engine.predict("online", inputs), alone)


@pytest.mark.parametrize("numbers", [0, 5])
def test_a_compiled_noisy_update_is_torchs_with_the_same_noise(numbers, monkeypatch):
    a = Architecture(numbers, 2, 3, {}, {}, 1, (7, 20), 3, layer_norm=True, noisy=True)
    ours, theirs = (build(name, a, batch_size=9) for name in ("compiled", "torch"))
    inputs = random_inputs(a, 9, np.random.default_rng(0))
    inputs = {name: values for name, values in inputs.items() if values.size}
    outputs, noise = ours.forward(inputs), torch.tensor(ours._noisy._noise[0])
    draws = list((noise * noise.abs()).split([7 + numbers, 27, 23]))[0 if numbers else 1 :]
    monkeypatch.setattr(torch, "randn", lambda *_, **__: draws.pop(0))
    np.testing.assert_allclose(outputs, theirs.forward(inputs), atol=1e-5)
    for engine in ours, theirs:
        engine.backward(outputs)
    assert ours.weights("adam_mean").keys() == theirs.weights("adam_mean").keys()
    for name, mean in ours.weights("adam_mean").items():
        if name.startswith("layers"):
            np.testing.assert_allclose(mean, theirs.weights("adam_mean")[name], atol=1e-5)


@pytest.mark.parametrize("name", ["compiled", "torch"])
def test_noisy_layers_have_the_papers_variance_and_are_quiet_when_evaluated(name):
    engine = build(name, Architecture(4, 0, 0, {}, {}, 1, (), 1, noisy=True))
    inputs = {"numbers": np.ones((1, 4), np.float32)}
    draws = np.array([engine.predict("online", inputs, noise=True) for _ in range(3000)])
    second_moment = (2 / np.pi) ** 0.5  # of sign(x)√|x|; every σ starts at 0.5 / √4
    assert float(draws.var()) == pytest.approx(
        second_moment * (4 * second_moment + 1) / 16, rel=0.1
    )
    assert float(draws.mean()) == pytest.approx(engine.predict("online", inputs).item(), abs=0.03)


@pytest.mark.parametrize(
    "env, preset", [("CartPole-v1", None), ("CartPole-v1", "c51"), ("Taxi-v4", "qr")]
)
def test_the_engines_agree_through_the_real_loop(env, preset):
    chosen = {"preset": preset, "steps": 800, "learning_starts": 400, "eval_every": 0, "n_envs": 2}
    chosen |= {"exploration_final_eps": 1, "hidden": (32, 32), "learning_rate": 1e-4, "n_steps": 1}
    runs = [dqn_cli.train(env, engine=name, **chosen) for name in ("compiled", "torch")]
    compiled, by_torch = (load_file(run.last_checkpoint) for run in runs)
    assert runs[0].updates == runs[1].updates == 100
    for key, values in compiled.items():
        np.testing.assert_allclose(values, by_torch[key], atol=2e-4, err_msg=key)


@pytest.mark.parametrize("engine", ["compiled", "torch"])
def test_the_same_seed_gives_the_same_weights(engine):
    chosen = {"engine": engine, "steps": 1300, "eval_every": 0}
    runs = [dqn_cli.train("CartPole-v1", seed=seed, **chosen) for seed in (3, 3, 4)]
    first, again, other = (load_file(run.checkpoint)["layers.1.weight"] for run in runs)
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
