"""How a file's tool is recognised, and that bad files raise only InputError."""

import contextlib
import os
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rollick
from rollick.base import yaml_text
from rollick.config import reading
from rollick.config.sources import ConfigSource
from rollick.workflows.convert.api import convert_if_foreign
from support.foreign_files import RL_GAMES, RLLIB, ZOO, edited, write

FILES = {"rl_games": (RL_GAMES, {}), "rllib": (RLLIB, {}), "zoo": (ZOO, {"env": "Acrobot-v1"})}
FURTHER_KEYS = {
    "rl_games": [
        *(
            f"params.config.{name}"
            for name in ("env_config", "rnd_config", "device", "bounds_loss_coef", "score_to_win")
        ),
        *(f"params.network.{name}" for name in ("cnn", "rnn", "cnn.convs", "cnn.type")),
        *("experiment_config", "experiment_config.experiments", "params.seed", "params.config.env_config.frames"),
    ],
    "rllib": [
        f"trial.config.{name}"
        for name in (
            *("model", "model.conv_filters", "lr_schedule", "exploration_config", "replay_buffer_config", "n_step"),
            *("train_batch_size", "grad_clip", "num_gpus", "callbacks", "clip_rewards", "evaluation_interval"),
            *("extra_python_environs_for_driver", "_model_config", "policies", "training_intensity"),
            *("l2_reg", "exploration_config.ou_theta", "critic_hiddens", "model_config.fcnet_use_layernorm"),
            *("env_config", "model_config", "num_learners", "timesteps_per_iteration", "vf_clip_param", "multiagent"),
        )
    ],
    "zoo": [
        f"Acrobot-v1.{name}"
        for name in (
            "normalize",
            "env_wrapper",
            "train_freq",
            "ent_coef",
            "clip_range_vf",
            "env_kwargs",
            "use_sde",
            "noise_type",
        )
    ],
}
FURTHER_ALGORITHMS = {"rl_games": [], "rllib": ["appo", "apex", "impala", "td3", "ddpg"], "zoo": ["td3", "ddpg"]}
WORDS = ["None", "auto", "lin_1", "lin_x", "${.a}", "dict(a=1)", "a.B", "episode", "envpool", "atari_gym", "sac", "DQN"]
NAMES = st.sampled_from(["name", "units", "grid_search", "type", "exp", "path", "value", "a.B", "", "a b", 1, None])
VALUES = st.recursive(
    st.one_of(
        st.none(),
        st.booleans(),
        st.integers(-2, 9),
        st.integers(),
        st.floats(),
        st.sampled_from(WORDS),
        st.text(max_size=4),
    ),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=6,
)


def keys_in(values, prefix=""):
    for name, value in values.items():
        yield prefix + name
        yield from keys_in(value, f"{prefix}{name}.") if isinstance(value, dict) else ()


@pytest.mark.learning
@pytest.mark.parametrize("tool", FILES)
@settings(max_examples=int(os.environ.get("ROLLICK_EXAMPLES", 40)))
@given(data=st.data())
def test_any_value_anywhere_converts_or_is_refused(tool, data):
    text, overrides = FILES[tool]
    keys = [*keys_in(yaml_text.parse(text, tool).value), *FURTHER_KEYS[tool]]
    file = edited(text, {data.draw(st.sampled_from(keys)): data.draw(VALUES)})
    algo = data.draw(st.sampled_from(["ppo", "dqn", "sac", *FURTHER_ALGORITHMS[tool]]))
    env = data.draw(st.sampled_from([{}, {"env": "ALE/Pong-v5"}, {"env": "Pendulum-v1"}]))
    with contextlib.suppress(rollick.InputError):
        result = rollick.convert(file, overrides | env | {"algo": algo}, lenient=True)
        assert yaml_text.dump(yaml_text.parse(printed := yaml_text.dump(result.settings), "printed").value) == printed


@pytest.mark.parametrize("tool", FILES)
def test_a_key_that_is_added_anywhere_is_refused_by_name(tool):
    text, overrides = FILES[tool]
    values = yaml_text.parse(text, tool).value
    entries = {name: own for name, own in values.items() if tool != "zoo" or name == "Acrobot-v1"}
    sections = {key.rpartition(".")[0] for key in keys_in(entries) if "." in key}
    for section in sorted(sections):
        with pytest.raises(rollick.InputError, match=rf"ppo.yml, line \d+: {section}.surprise: "):
            rollick.convert(edited(text, {f"{section}.surprise": 1}, "ppo.yml"), overrides)


@pytest.mark.parametrize("tool", FILES)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_reads_like_a_clean_one(tool, encoding):
    text, overrides = FILES[tool]
    clean = rollick.convert(write(text, "ppo.yml"), overrides)
    Path("ppo.yml").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert rollick.convert("ppo.yml", overrides) == clean


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("env: CartPole-v1\nseed: 1\nseed: 2", "given twice"),
        ("env: CartPole-v1\ngamma: 0.9\nnum_workers: 2", "Did you mean algo.gamma"),
        ("env: CartPole-v1\nparams: {algo: ppo}", "unknown key params"),
        ("env.id: CartPole-v1\nalg: {run: 1, n_timesteps: 5}", "unknown key alg"),
        ("algo: {n_timesteps: 5}", "unknown key algo.n_timesteps"),
        ("stop: {n_timesteps: 5}", "unknown key stop.n_timesteps"),
        ("env: [", "not valid YAML"),
    ],
)
def test_a_broken_rollick_file_keeps_its_error(text, error):
    with pytest.raises(rollick.InputError, match=error):
        rollick.train(write(text), quiet=True)


def test_a_pipe_is_left_unread():
    reading, writing = os.pipe()
    os.write(writing, b"env: CartPole-v1")
    os.close(writing)
    source, overrides = f"/dev/fd/{reading}", ConfigSource()
    assert convert_if_foreign(source, overrides, lenient=False) == (source, overrides)
    assert os.read(reading, 99) == b"env: CartPole-v1"
    os.close(reading)


def test_search_spaces_and_tune_are_left_to_the_caller(capsys):
    given = reading.from_arguments(["env=Acrobot-v1", "algo.lr={grid: [1, 2]}", "algo.gamma=0.5", "tune.anything=3"])
    source, left = convert_if_foreign(write(ZOO, "ppo.yml"), given, lenient=False)
    assert left.values == {"algo": {"lr": {"grid": [1, 2]}}, "tune": {"anything": 3}}
    assert source["algo"]["gamma"] == 0.5 and "lr" not in source["algo"] and "tune" not in source
    assert "ppo.yml is an SB3 or RL Zoo file" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["nn/best.pth", "best_model.zip", "checkpoint_1/checkpoint-1", "checkpoint_000001"])
def test_another_tools_checkpoint_is_refused_with_the_reason_wherever_it_is_named(name):
    file = Path(name, "rllib_checkpoint.json") if name.endswith("0001") else Path(name)
    file.parent.mkdir(exist_ok=True)
    file.write_bytes(b"\x80\x04")

    def start_from(path):
        rollick.train("CartPole-v1", {"init_from": path})

    for verb in (
        rollick.convert,
        rollick.train,
        rollick.tune,
        rollick.load,
        rollick.resume,
        rollick.evaluate,
        start_from,
    ):
        with pytest.raises(rollick.InputError, match=r"checkpoint of another tool\. Those are pickles|rollick import"):
            verb(name)


@pytest.mark.parametrize(
    ("tool", "switch", "detail"),
    [
        ("zoo", {"Acrobot-v1.use_sde": True}, "Acrobot-v1.sde_sample_freq"),
        ("zoo", {"Acrobot-v1.normalize.norm_reward": True}, "Acrobot-v1.normalize.clip_reward"),
        ("rllib", {"trial.config.num_atoms": 51}, "trial.config.v_max"),
        ("rl_games", {"params.config.normalize_rms_advantage": True}, "params.config.adv_rms_momentum"),
        ("rl_games", {"params.network.normalization": "layer_norm"}, "params.network.mlp.norm_only_first_layer"),
    ],
)
def test_a_detail_of_an_approximated_feature_has_no_effect_only_while_that_is_off(tool, switch, detail):
    text, overrides = FILES[tool]
    off = {key: {True: False, 51: 1}.get(value) for key, value in switch.items()}
    for changes, verdict in ((switch, "approximated"), (off, "no effect")):
        file = edited(text.replace("PPO", "DQN"), changes | {detail: 1}, "ppo.yml")
        assert any(note.startswith(f"{verdict}: {detail} ") for note in rollick.convert(file, overrides).notes)
