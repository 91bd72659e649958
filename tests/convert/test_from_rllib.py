import json

import numpy as np
import pytest
from scipy import signal

import rollick
from rollick.workflows.convert import conversion
from support.foreign_files import RLLIB, edited, has, refusal, resolved, write


def experiment(run, env="Acrobot-v1", **config):
    return edited(RLLIB, {"trial.run": run, "trial.env": env} | {f"trial.config.{k}": v for k, v in config.items()})


def test_ppo_has_rllibs_defaults():
    config = resolved(write(RLLIB))
    has(config.algo, lr=5e-5, gae_lambda=1, rollout=1000, minibatch=128, epochs=30, clip=0.3, value_coef=1)
    has(config.algo, value_clip=10, max_grad_norm=None, normalize_observations=False, normalize_values=False)
    has(config.algo.kl_penalty, coef=0.2, target=0.01)
    has(config.net, hidden=[256, 256], activation="tanh", shared=False, init="normc")
    has(config.stop, steps=9000, reward=-90)


def test_newer_key_names_choose_newer_defaults():
    config = resolved(experiment("PPO", num_epochs=2, minibatch_size=50, lr=[[0, 0.1], [700, 0.01]]))
    has(config.algo, epochs=2, minibatch=50, value_clip=None)
    has(config.algo.lr, start=0.1, end=0.01, steps=700)
    assert config.net.init == "uniform"


def test_a_schedule_keeps_all_its_corners_and_jumps():
    file = experiment("PPO", lr_schedule=[[0, 0.1], [500, 0.1], [500, 0.01], [900, 0.001]])
    assert resolved(file).algo.lr.points == [(0, 0.1), (500, 0.1), (501, 0.01), (900, 0.001)]
    assert not any("lr_schedule" in note for note in rollick.convert(file).approximated)
    assert "rising order" in refusal(experiment("PPO", lr_schedule=[[9, 0.1], [5, 0.1]]))


def test_impalas_summed_loss_becomes_a_mean_and_a_batch_keeps_its_size():
    config = resolved(experiment("IMPALA", num_envs_per_worker=1))
    has(config.algo, minibatch=500, max_grad_norm=40 / 500, value_coef=0.25, clip=None, normalize_advantages=False)
    assert config.env.count * config.algo.rollout == 500 and config.net.shared
    has(resolved(experiment("APPO", num_envs_per_worker=1)).algo, name="impala", max_grad_norm=40, clip=0.4)


def test_periods_of_replay_are_counted_in_gradient_steps():
    config = resolved(experiment("DQN", target_network_update_freq=800))
    has(config.algo, rollout=4, updates_per_step=1 / 16, target_every=50, dueling=True, minibatch=32, n_step=1)
    has(config.algo.replay, size=50_000, prioritized=True, beta=0.4)
    has(config.algo.epsilon, start=1, end=0.02, steps=10_000)
    has(config.net, hidden=[256], activation="relu")
    has(config.net.encoder, hidden=[256, 256], activation="tanh")
    has(resolved(experiment("APEX", target_network_update_freq=5120)).algo, target_every=10, n_step=3)
    has(resolved(experiment("SAC", "Pendulum-v0", training_intensity=128)).algo, updates_per_step=0.5, warmup=1500)
    assert "trial.env: Rollick's SAC is for Box actions" in refusal(experiment("SAC"))


def test_atari_gets_rllibs_wrappers_and_filters():
    config = resolved(experiment("PPO", "PongDeterministic-v4", model={"dim": 42}))
    has(config.env, id="PongNoFrameskip-v4", frame_stack=4)
    assert (config.env.atari.size, config.algo.reward.clip, config.net.encoder.hidden) == (42, 1, [256])
    assert [(layer.channels, layer.padding) for layer in config.net.encoder.conv] == [(16, 1), (32, 2)]


def test_grids_run_with_the_first_varying_fastest_and_duplicates_are_dropped():
    grids = {
        "trial.env": ["Acrobot-v1", "CartPole-v1"],
        "trial.config.framework": ["tf", "torch"],
        "trial.config.lr": [1, 2],
    }
    file = edited(RLLIB, {key: {"grid_search": own} for key, own in grids.items()} | {"trial.num_samples": 3})
    points = [{"env.id": env, "algo.lr": lr} for lr in (1, 2) for env in grids["trial.env"]]
    result = rollick.convert(file)
    assert result.settings["tune"] == {"seeds": 3, "points": points}
    assert any(note.startswith("adapted: 4 configs would repeat another") for note in result.notes)
    assert "id" not in result.settings["env"] and len(result.configs) == 4
    assert len(rollick.convert(file, {"env": "CartPole-v1"}).configs) == 2


def test_too_many_points_are_refused_before_they_are_made():
    assert "the limit is 10,000" in refusal(experiment("PPO", **{f"k{n}": {"grid_search": [1, 2]} for n in range(90)}))


def test_params_json_needs_the_algorithm():
    file = write(json.dumps({"env": "Pendulum-v0", "lr": 0.25, "lambda": 0.5}), "params.json")
    assert "Add algo=NAME" in refusal(file)
    has(resolved(file, {"algo": "PPO"}).algo, name="ppo", lr=0.25, gae_lambda=0.5)
    assert "lambda: Rollick has no counterpart" in refusal(file, {"algo": "sac"})


def test_another_algorithm_is_refused_by_name_and_lenient_keeps_the_other_experiments():
    file = write(RLLIB + RLLIB.replace("trial", "second").replace("PPO", "ES"))
    assert "file.yaml, line 10: second.run: Rollick does not have the algorithm ES" in refusal(file)
    assert resolved(file, lenient=True) == resolved(file, {"algo": "ppo"})
    assert "--lenient" not in refusal(experiment("ES"), lenient=True)
    assert "trial.restore: it names a checkpoint of RLlib" in refusal(
        edited(RLLIB, {"trial.restore": "a/checkpoint-1"})
    )


@pytest.mark.parametrize(("overrides", "workers"), [({}, 3), ({"workers.count": 9}, 9), ({"env.count": 2}, 2)])
def test_workers_and_gpus_are_adapted_and_the_batch_is_not(monkeypatch, overrides, workers):
    monkeypatch.setattr(conversion, "usable_cores", lambda: 3)
    config = resolved(file := experiment("PPO", num_workers=10, num_gpus=2), overrides)
    assert (config.workers.count, config.device, config.algo.rollout) == (workers, "auto", 100)
    notes = "\n".join(rollick.convert(file).notes)
    assert "among 3 workers and not 10" in notes and "num_gpus (line 10): it asks for a GPU" in notes


def test_names_that_both_stacks_have_are_decided_by_the_other_keys():
    recent = {"num_env_runners": 0, "num_workers": ...}
    old = resolved(experiment("SAC", "Pendulum-v1", **recent, optimization={"critic_learning_rate": 0.1}))
    assert (old.algo.lr, old.net.activation) == (3e-4, "relu")
    new = resolved(experiment("SAC", "Pendulum-v1", **recent))
    assert (new.algo.lr, new.net.activation) == (3e-5, "tanh")


def test_the_new_stack_has_its_own_networks():
    has(resolved(experiment("DQN", num_learners=0)).net, hidden=[256, 256], activation="tanh", shared=True)
    headed = {"fcnet_hiddens": [9], "head_fcnet_hiddens": [7]}
    for run in ("DQN", "IMPALA"):
        net = resolved(experiment(run, model_config=headed)).net
        has(net, hidden=[7], activation="relu", shared=False, shared_encoder=True)
        assert net.encoder.hidden == [9]
    appo = resolved(experiment("APPO", num_learners=0, lambda_=0.5))
    assert (appo.net.shared, appo.algo.gae_lambda, appo.algo.epochs) == (False, 1, 2)


def test_td3_has_rllibs_defaults_and_its_noise_is_rescaled_to_unit_bounds():
    config = resolved(experiment("TD3", "Pendulum-v0", critic_hiddens=[9], actor_lr=0.01, evaluation_interval=1))
    has(config.algo, name="td3", lr=0.01, critic_lr=1e-3, minibatch=100, warmup=10_000, tau=0.005, weight_decay=0)
    has(config.algo, twin_critics=True, policy_delay=2, target_noise=0.1, target_noise_clip=0.25)
    has(config.net, hidden=[400, 300], critic_hidden=[9])
    assert (config.algo.exploration_noise, config.eval.stochastic) == (0.05, False)
    ray_2 = resolved(experiment("TD3", "Pendulum-v1", num_rollout_workers=0, actor_lr=0.01))
    has(ray_2.algo, target_noise=0.2, exploration_noise=0.1)
    assert "Rollick's TD3 is for Box actions" in refusal(experiment("DDPG"))


def test_ddpgs_noise_has_the_size_of_rllibs_process_and_falls_after_the_random_steps():
    algo = resolved(experiment("DDPG", "Pendulum-v0", exploration_config={"final_scale": 0.02})).algo
    has(algo, twin_critics=False, policy_delay=1, target_noise=0, tau=0.002, weight_decay=1e-6)
    process = signal.lfilter([0.2], [1, -(1 - 0.15)], np.random.default_rng(0).normal(size=100_000))
    std = 0.1 * 2 * process.std()
    assert np.array(algo.exploration_noise.points) == pytest.approx(np.array([[1000, std], [11_000, std / 50]]), 0.02)
    assert resolved(experiment("DDPG", "Pendulum-v0")).algo.exploration_noise == pytest.approx(std, 0.02)
    refused = refusal(experiment("DDPG", "Pendulum-v0", exploration_config={"type": "ParameterNoise"}))
    assert "Set algo.exploration_noise=" in refused


def test_a_null_l2_reg_turns_ddpgs_penalty_off():
    assert resolved(experiment("DDPG", "Pendulum-v0", l2_reg=None)).algo.weight_decay == 0


def test_sacs_critics_have_their_own_widths():
    file = experiment("SAC", "Pendulum-v1", Q_model={"fcnet_hiddens": [9]})
    has(resolved(file).net, hidden=[256, 256], critic_hidden=[9])


@pytest.mark.parametrize(
    ("more", "is_on", "is_exact"),
    [
        ({}, True, True),
        ({"head_fcnet_hiddens": [7], "head_fcnet_activation": "tanh", "head_fcnet_use_layernorm": True}, True, True),
        ({"head_fcnet_hiddens": [7], "head_fcnet_activation": "tanh"}, True, False),
        ({"use_lstm": True}, False, False),
    ],
)
def test_layer_norm_converts_and_is_noted_where_other_layers_get_it(more, is_on, is_exact):
    file = experiment("PPO", model_config={"fcnet_use_layernorm": True} | more)
    assert resolved(file).net.layer_norm == is_on
    assert any("layernorm" in note for note in rollick.convert(file).approximated) != is_exact


STORED = {
    "env": "Pendulum-v1",
    "extra_python_environs_for_driver": {},
    "callbacks": "<class 'ray.rllib.callbacks.callbacks.RLlibCallback'>",
    "callbacks_on_episode_end": None,
    "policies": {"default_policy": [None] * 4},
    "policy_mapping_fn": "<function AlgorithmConfig.DEFAULT_POLICY_MAPPING_FN at 0x7f>",
    "input_read_method": "read_parquet",
    "add_default_connectors_to_learner_pipeline": True,
    "synchronize_filters": -1,
    "target_entropy": -1,
    "_train_batch_size_per_learner": None,
    "train_batch_size": 48,
    "actor_lr": 0.1,
    "optimization": {"actor_learning_rate": 0.2},
    "_model_config": "DefaultModelConfig(fcnet_hiddens=[5], fcnet_kernel_initializer=None, vf_share_layers=True)",
    "model": {"fcnet_hiddens": [6], "_use_default_native_models": -1},
    "policy_model_config": {"fcnet_hiddens": [7]},
}


@pytest.mark.parametrize(("is_new", "rate", "width"), [(True, 0.1, 5), (False, 0.2, 7)])
def test_a_stored_config_has_every_key_and_only_those_of_its_stack_count(is_new, rate, width):
    def stored(**more):
        return write(json.dumps(STORED | {"enable_rl_module_and_learner": is_new} | more, indent=1), "params.json")

    config = resolved(stored(), {"algo": "sac"})
    has(config.algo, lr=rate, minibatch=48, target_entropy=-1)
    assert config.net.hidden == [width]
    in_use = {
        "_env_to_module_connector": "<function <lambda> at 0x7f>",
        "add_default_connectors_to_learner_pipeline": False,
        "callbacks": "<class '__main__.MyDefaultCallbacks'>",
        "policies": {"default_policy": [None, None, None, {"lr": 1}]},
    }
    refused = refusal(stored(**in_use), {"algo": "sac"})
    assert all(f": {name}: " in refused for name in in_use)


@pytest.mark.parametrize(
    ("workers", "intensity", "period", "per_step", "target_every"),
    [(0, 32, 1, 1, 4), (0, 32, 0, 1, 1), (1, 32, 6, 2, 16), (0, 3, 100, 1 / 12, 9)],
)
def test_ray_2_alternates_in_whole_iterations(workers, intensity, period, per_step, target_every):
    keys = {"num_rollout_workers": workers, "training_intensity": intensity, "target_network_update_freq": period}
    has(resolved(experiment("DQN", **keys)).algo, updates_per_step=float(per_step), target_every=target_every)


def test_ppos_iterations_stay_iterations_and_the_others_become_steps():
    periods = {"trial.stop.training_iteration": 2, "trial.checkpoint_freq": 3}
    ppo, dqn = (resolved(edited(RLLIB, periods | {"trial.run": run})) for run in ("PPO", "DQN"))
    assert (ppo.stop.iterations, ppo.stop.steps, ppo.checkpoint.every_iterations) == (2, 9000, 3)
    assert (dqn.stop.iterations, dqn.stop.steps, dqn.checkpoint.every_steps) == (None, 2000, 3000)


@pytest.mark.parametrize(("run", "ours"), [("BC", "bc"), ("MARWIL", "iql")])
def test_an_offline_algorithm_is_sent_to_its_counterpart(run, ours):
    assert f"rollick train algo={ours} data=" in refusal(experiment(run))


def test_dqn_with_an_lstm_replays_sequences():
    model = {"use_lstm": True, "lstm_cell_size": 24, "max_seq_len": 6, "fcnet_hiddens": [8]}
    config = resolved(experiment("DQN", model_config=model, burn_in_len=3))
    has(config.algo, sequence_length=6, burn_in=3)
    has(config.net, recurrent="lstm", recurrent_size=24)
    assert config.net.encoder.hidden == [8]
