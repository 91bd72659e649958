"""RLlib's DDPG and TD3, which exist only on its old API stack. Both become Rollick's TD3."""

import math

from rollick.workflows.convert import envs, parse, shared
from rollick.workflows.convert.draft import Reader
from rollick.workflows.convert.rllib import model, off_policy
from rollick.workflows.convert.rllib.versions import Version

_TD3 = off_policy.Defaults(batch=100, warmup=10_000, capacity=1_000_000, prioritized=False)
_IS_GAUSSIAN = parse.one_of({"GaussianNoise": True, "OrnsteinUhlenbeckNoise": False})


def convert(config: Reader, version: Version, *, is_td3: bool) -> int:
    off_policy.require_box_actions(config, "TD3")
    iteration_steps = off_policy.convert_common(config, version, _TD3 if is_td3 else off_policy.Defaults())
    config.copy("actor_lr", "algo.lr", parse.nonnegative, 1e-3)
    config.copy("critic_lr", "algo.critic_lr", parse.nonnegative, 1e-3)
    config.no_effect("lr", "there is a learning rate for each network")
    config.put({"algo.adam_epsilon": 1e-7})
    config.unsupported("optimizer", ({},), "options for the optimizer")
    shared.l2_penalty(config, "l2_reg", None if is_td3 else 1e-6)
    config.copy("tau", "algo.tau", parse.positive_fraction, 0.005 if is_td3 else 0.002)
    config.copy("twin_q", "algo.twin_critics", parse.flag, is_td3)
    config.copy("policy_delay", "algo.policy_delay", parse.count, 2 if is_td3 else 1)
    config.left_out("use_huber", (False,), "the critic's loss is the squared error")
    config.details("huber_threshold", "use_huber", is_on=config.peek("use_huber") is True)
    _networks(config)

    # RLlib's noise is in the policy's units, which are the env's own unless actions are normalised.
    bound = envs.action_bound(config.settings["env.id"])
    is_normalised = config.read("normalize_actions", "algo.exploration_noise", parse.flag, version is not Version.OLD)
    unit = 1.0 if is_normalised else bound
    config.no_effect("clip_actions", "the actions stay within the env's bounds")
    if config.read("smooth_target_policy", "algo.target_noise", parse.flag, is_td3):
        for name, default in (("target_noise", 0.2), ("target_noise_clip", 0.5)):
            config.put({f"algo.{name}": config.read(name, f"algo.{name}", parse.nonnegative, default) / unit})
    else:
        config.no_effect("target_noise target_noise_clip", "smooth_target_policy is off")
        config.put({"algo.target_noise": 0.0})
    _exploration(config.section("exploration_config"), version, bound, unit, is_td3=is_td3)
    return iteration_steps


def _networks(config: Reader) -> None:
    actor = config.read("actor_hiddens", "net.hidden", parse.widths, [400, 300])
    critic = config.read("critic_hiddens", "net.critic_hidden", parse.widths, [400, 300])
    shared.hidden_layers(config, actor, critic)
    activation = config.copy("actor_hidden_activation", "net.activation", model.ACTIVATION, "relu")
    if config.read("critic_hidden_activation", "net.activation", model.ACTIVATION, "relu") != activation:
        config.approximated("critic_hidden_activation", "the critics have the actor's activation")
    config.put({"net.init": "xavier", "net.actor_gain": 1.0})
    config.unsupported("use_state_preprocessor", (False,), "such preprocessor", unless="net.encoder")
    off_policy.ignore_model(config, "the layers are those of actor_hiddens and critic_hiddens")


def _exploration(noise: Reader, version: Version, bound: float, unit: float, *, is_td3: bool) -> None:
    """`bound` is the env's largest action, and `unit` the size in RLlib of an action that is 1 in Rollick."""
    to = "algo.exploration_noise"
    is_gaussian = noise.read("type", to, _IS_GAUSSIAN, is_td3)
    # RLlib drops the algorithm's defaults if the type is changed, and then has those of the noise class.
    has_td3_defaults = is_td3 and is_gaussian
    has_ray_1_ddpg_defaults = not is_td3 and not is_gaussian and version is Version.OLD
    anneals = not (has_td3_defaults or has_ray_1_ddpg_defaults)
    random_steps = noise.read("random_timesteps", to, parse.whole, 10_000 if has_td3_defaults else 1000)
    first_scale = noise.read("initial_scale", to, parse.nonnegative, 1.0)
    last_scale = noise.read("final_scale", to, parse.nonnegative, 0.02 if anneals else 1.0)
    scale_steps = noise.read("scale_timesteps", to, parse.whole, 1 if has_td3_defaults else 10_000)
    if is_gaussian:
        std = noise.read("stddev", to, parse.nonnegative, 0.1) / unit
        noise.no_effect("ou_base_scale ou_theta ou_sigma", "the noise is Gaussian")
    else:
        # The process is x = (1 - theta) x + sigma N(0, 1), and RLlib multiplies it by the range of the actions.
        theta = noise.read("ou_theta", to, parse.positive_fraction, 0.15)
        stationary_std = noise.read("ou_sigma", to, parse.nonnegative, 0.2) / math.sqrt(theta * (2 - theta))
        std = noise.read("ou_base_scale", to, parse.nonnegative, 0.1) * stationary_std * 2 * bound / unit
        shared.gaussian_for_ou(noise, "type", std * first_scale)
    noise.put({to: shared.ramp(round(std * first_scale, 6), round(std * last_scale, 6), random_steps, scale_steps)})
    if random_steps != (warmup := noise.settings["algo.warmup"]):
        noise.approximated("random_timesteps", f"actions are random until learning starts, at step {warmup:,}")
