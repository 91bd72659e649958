import pytest

import rollick
from support.foreign_files import RL_GAMES, edited, has, refusal, resolved, write

CONFIG, NETWORK = "params.config.", "params.network."


def test_ppo_means_what_it_does_there():
    config = resolved(write(RL_GAMES))
    has(config.algo, name="ppo", gae_lambda=0.8, gamma=0.9, lr=5e-4, rollout=16, minibatch=32, epochs=3, clip=0.1)
    has(config.algo, value_coef=2, value_clip=0.1, max_grad_norm=None, adam_epsilon=1e-8, entropy_coef=0.02)
    has(config.algo, normalize_values=False, normalize_observations=False)
    has(config.algo.reward, scale=0.5, min=-3, max=None, clip=None)
    has(config.net, hidden=[24, 12], activation="elu", shared=False, init="kaiming", actor_gain=0.1, log_std_init=-1)
    has(config.stop, iterations=10, steps=None)
    assert (config.env.count, config.name, rollick.convert("file.yaml").approximated) == (4, "swing", [])


def test_old_key_names_mean_the_same():
    adaptive = {CONFIG + "lr_schedule": "adaptive", CONFIG + "truncate_grads": True}
    new = resolved(edited(RL_GAMES, adaptive | {CONFIG + "kl_threshold": 0.03}))
    old = {
        "horizon_length": ...,
        "steps_num": 16,
        "lr_threshold": 0.03,
        "reward_shaper.scale_value": ...,
        "reward_scale": 0.5,
    }
    assert resolved(edited(RL_GAMES, adaptive | {CONFIG + key: value for key, value in old.items()})) == new
    has(new.algo.lr, start=5e-4, kl=0.03, per="epoch")
    assert new.algo.max_grad_norm == 1.5


def test_a_linear_lr_lasts_for_max_epochs_whatever_the_count_of_envs():
    file = edited(RL_GAMES, {CONFIG + "lr_schedule": "linear", CONFIG + "schedule_entropy": True})
    has(resolved(file).algo.lr, start=5e-4, end=1e-6, steps=640)
    has(resolved(file, {"env.count": 8}).algo.entropy_coef, start=0.02, end=1e-4, steps=1280)


@pytest.mark.parametrize(("before", "encoder", "hidden"), [(False, [24, 12], []), (True, None, [24, 12])])
def test_the_rnn_keeps_its_place_among_the_layers(before, encoder, hidden):
    config = resolved(edited(RL_GAMES, {NETWORK + "rnn": {"name": "gru", "units": 9, "before_mlp": before}}))
    has(config.net, recurrent="gru", recurrent_size=9, hidden=hidden, shared_encoder=False)
    assert (config.net.encoder.hidden, config.algo.sequence_length) == (encoder, 4)


def test_atari_through_envpool_has_envpools_defaults():
    env = resolved(edited(RL_GAMES, {CONFIG + "env_name": "envpool", CONFIG + "env_config.env_name": "Pong-v5"})).env
    has(env, id="ALE/Pong-v5", kwargs={"repeat_action_probability": 0}, frame_stack=4)
    has(env.atari, episodic_life=False, frame_skip=4)
    env = resolved(edited(RL_GAMES, {CONFIG + "env_name": "envpool", CONFIG + "env_config.env_name": "Ant-v5"})).env
    has(env, id="Ant-v5", backend="envpool", atari=None)


def test_sac_counts_its_epochs_in_steps():
    text = """params:
      algo: {name: sac}
      network: {name: soft_actor_critic, mlp: {units: [8], activation: relu}}
      config: {env_name: Pendulum-v0, num_actors: 4, num_steps_per_episode: 5, num_warmup_steps: 3, max_epochs: 50,
        batch_size: 16, replay_buffer_size: 900, actor_lr: 1e-3, critic_lr: 2e-3, alpha_lr: 1, init_alpha: 0.2,
        learnable_temperature: no}"""
    config = resolved(write(text))
    has(config.algo, rollout=5, warmup=60, updates_per_step=0.25, critic_lr=2e-3, temperature=0.2, temperature_lr=0)
    has(config.algo, policy_delay=2, max_grad_norm=5)
    assert (config.stop.steps, config.env.id) == (1000, "Pendulum-v1")


def test_dqns_epsilon_and_beta_wait_for_the_warm_up():
    text = """params:
      algo: {name: dqn}
      network: {name: dqn, mlp: {units: [8], activation: relu}}
      config: {env_name: CartPole-v1, gamma: 0.9, learning_rate: 1e-3, steps_per_epoch: 4, batch_size: 16, steps_num: 1,
        is_double: true, replay_buffer_size: 900, num_steps_fill_buffer: 100, num_epochs_to_copy: 40, epsilon: 0.9,
        min_epsilon: 0.1, epsilon_decay_frames: 500, replay_buffer_type: prioritized, priority_alpha: 0.5,
        priority_beta: 0.4, max_beta: 1, beta_decay_frames: 200}"""
    algo = resolved(write(text)).algo
    assert (algo.epsilon.points, algo.replay.beta.points) == ([(100, 0.9), (600, 0.1)], [(100, 0.4), (300, 1)])
    assert rollick.convert("file.yaml").approximated == []


def test_layer_norm_weight_decay_and_a_central_critics_widths_convert_with_notes():
    central = {"network": {"mlp": {"units": [40]}}}
    keys = {CONFIG + "weight_decay": 1e-3, CONFIG + "central_value_config": central}
    file = edited(RL_GAMES, keys | {NETWORK + "normalization": "layer_norm"})
    has(resolved(file).net, layer_norm=True, hidden=[24, 12], critic_hidden=[40])
    assert resolved(file).algo.weight_decay == 1e-3 and len(rollick.convert(file).approximated) == 3
    assert not resolved(edited(RL_GAMES, {NETWORK + "normalization": "batch_norm"})).net.layer_norm


def test_a_repeated_key_and_a_renamed_block_are_read_as_there_with_notes():
    result = rollick.convert(write(RL_GAMES + "    gamma: 0.7\n    rnd_config1: {lr: 1}\n_experiment_config: {a: 1}\n"))
    assert result.configs[0]["algo"]["gamma"] == 0.7 and "rnd" not in result.configs[0]["algo"]
    assert "adapted: gamma (line 34) is given twice, first on line 18; the last holds" in result.notes
    assert sum("only under the name" in note for note in result.notes) == 2


def test_references_are_worked_out_or_refused_and_an_override_rescues_them():
    changes = {
        "tau": "${.gamma}",
        "max_epochs": "${resolve_default:7,${....max_iterations}}",
        "name": "a${..algo.name}",
    }
    config = resolved(edited(RL_GAMES, {CONFIG + key: value for key, value in changes.items()}))
    assert (config.algo.gae_lambda, config.stop.iterations, config.name) == (0.9, 7, "aa2c_continuous")
    for reference in ("${....task.discount}", "${.gamma}", "${oc.env:HOME}", "${"):
        assert "params.config.gamma: ${" in refusal(file := edited(RL_GAMES, {CONFIG + "gamma": reference}))
        assert resolved(file, {"algo.gamma": 0.5}).algo.gamma == 0.5


def sweep(*groups, **more):
    listed = [{"exp": [{"path": path, "value": value} for path, value in group.items()]} for group in groups]
    return edited(RL_GAMES, {"experiment_config": {"experiments": listed, **more}})


def test_paths_are_zipped_and_groups_run_in_turn():
    groups = {"config.gamma": [0.1, 0.2], "config.critic_coef": [1, 2]}, {"config.gamma": [0.3, 0.3, 0.4]}
    result = rollick.convert(sweep(*groups))
    pairs = [(0.1, 0.5), (0.2, 1), (0.3, 2), (0.4, 2)]
    assert result.settings["tune"] == {"points": [{"algo.gamma": a, "algo.value_coef": b} for a, b in pairs]}
    later = rollick.convert(sweep(*groups, start_sub_exp=1))
    assert later.configs == result.configs[1:]
    assert "are zipped" in refusal(sweep({"config.gamma": [0.1, 0.2], "config.tau": [1]}))
    assert "params.config.gama" in refusal(sweep({"config.gama": [0.1]}))


def test_a_checkpoint_is_refused_with_the_reason():
    file = edited(RL_GAMES, {"params.load_checkpoint": True, "params.load_path": "nn/best.pth"})
    assert "params.load_path: it names a checkpoint of rl_games. Those are pickles" in refusal(file)
    assert resolved(file, lenient=True).init_from is None


def test_a_head_that_cannot_start_as_large_is_noted():
    changes = {"mlp.initializer.name": "default", "space.continuous.mu_init.scale": 3}
    [note] = rollick.convert(edited(RL_GAMES, {NETWORK + key: value for key, value in changes.items()})).approximated
    assert "head starts 3 times smaller" in note


def test_the_learning_rates_limits_convert():
    keys = {"lr_schedule": "adaptive", "kl_threshold": 0.01, "schedule_type": "per_minibatch"}
    keys = {CONFIG + key: value for key, value in (keys | {"min_lr": "1e-5", "max_lr": 1e-3}).items()}
    has(resolved(edited(RL_GAMES, keys)).algo.lr, min=1e-5, max=1e-3)
    assert resolved(edited(RL_GAMES, keys | {CONFIG + "lr_schedule": "linear"})).algo.lr.end == 1e-5


@pytest.mark.parametrize("word", ["fixed", "none", False, "cosine"])
def test_the_rate_is_constant_for_any_other_schedule(word):
    file = edited(RL_GAMES, {CONFIG + "lr_schedule": word})
    assert resolved(file).algo.lr == 5e-4
    assert any("no such schedule" in note for note in rollick.convert(file).notes) == (word == "cosine")


def test_outside_references_that_change_no_learning_are_left_out():
    outside = {CONFIG + key: "${....elsewhere}" for key in ("device", "device_name", "name", "multi_gpu")}
    assert resolved(edited(RL_GAMES, outside)).device == "auto"
    assert "cannot be worked out" in refusal(edited(RL_GAMES, {CONFIG + "gamma": "${....elsewhere}"}))
