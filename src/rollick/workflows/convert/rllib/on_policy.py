"""RLlib's PPO, APPO and IMPALA."""

import math

from rollick.workflows.convert import parse
from rollick.workflows.convert.draft import Reader
from rollick.workflows.convert.rllib import common, model
from rollick.workflows.convert.rllib.common import BATCH, FRAGMENT
from rollick.workflows.convert.rllib.versions import Version

_ADAM_EPSILON = 1e-8
_IN_FLIGHT = (
    "max_sample_requests_in_flight_per_worker max_requests_in_flight_per_sampler_worker "
    "max_requests_in_flight_per_env_runner"
)
_BATCHES_IN_AN_ITERATION = 100
"""An estimate, since an iteration of RLlib's IMPALA and APPO is ten seconds."""


def _actor_critic(config: Reader, *, lr: float, entropy: float) -> None:
    common.scheduled(config, "lr", "algo.lr", lr)
    common.scheduled(config, "entropy_coeff", "algo.entropy_coef", entropy)
    config.put({"algo.normalize_values": False, "algo.adam_epsilon": _ADAM_EPSILON})
    config.section("exploration_config").unsupported("type", ("StochasticSampling",), "such exploration")
    config.unsupported("optimizer", ({},), "options for the optimizer")
    config.unsupported("use_critic", (True, -1), "policy gradient without a critic")


def _lambda(config: Reader) -> None:
    if config.read("use_gae", "algo.gae_lambda", parse.flag, True):
        config.copy("lambda lambda_", "algo.gae_lambda", parse.fraction, 1.0)
    else:
        config.approximated("use_gae", "advantages are Monte Carlo returns minus the value of a trained critic")
        config.no_effect("lambda lambda_", "use_gae is off")
        config.put({"algo.gae_lambda": 1.0})


def convert_ppo(config: Reader, version: Version) -> int:
    count = math.prod(common.workers(config, 2))
    _actor_critic(config, lr=5e-5, entropy=0.0)
    _lambda(config)
    batch = config.read(BATCH, "algo.rollout", parse.count, 4000)
    fragment = config.read(FRAGMENT, "algo.rollout", parse.count_or_unset, 200 if version is Version.OLD else None)
    rollout = math.ceil(batch / count)
    config.put({"algo.rollout": rollout})
    if fragment and (rounded := math.ceil(batch / (count * fragment)) * count * fragment) > 1.1 * rollout * count:
        text = f"a batch has {rollout * count:,} steps, as asked; whole fragments of {fragment:,} give {rounded:,}"
        config.approximated(BATCH, text)
    config.copy("minibatch_size sgd_minibatch_size", "algo.minibatch", parse.count, 128)
    config.copy("num_epochs num_sgd_iter", "algo.epochs", parse.count, 30)
    config.copy("clip_param", "algo.clip", parse.nonnegative, 0.3)
    config.copy("vf_loss_coeff", "algo.value_coef", parse.nonnegative, 1.0)
    common.grad_clip(config, "grad_clip", None)
    config.left_out("shuffle_sequences shuffle_batch_per_epoch", (True,), "the samples are shuffled in each epoch")
    if config.peek("vf_clip_param") in (math.inf, "Infinity", "inf"):
        config.no_effect("vf_clip_param", "it sets no limit")
    elif version is Version.OLD:
        config.copy("vf_clip_param", "algo.value_clip", parse.positive, 10.0)
    else:
        config.approximated("vf_clip_param", "the squared error of a value is not capped")

    is_on = config.read("use_kl_loss", "algo.kl_penalty.coef", parse.flag, True)
    if (weight := config.read("kl_coeff", "algo.kl_penalty.coef", parse.nonnegative, 0.2)) and is_on:
        config.put({"algo.kl_penalty.coef": weight})
        config.copy("kl_target", "algo.kl_penalty.target", parse.positive, 0.01)
        how = "the KL is estimated from the sampled actions, and a low KL divides the coefficient by 1.5, not by 2"
        config.approximated("kl_coeff", how)
    else:
        config.no_effect("kl_target", "there is no KL penalty")
    model.actor_critic(config, version, shares_layers=False)
    return batch


def _asynchronous(config: Reader, version: Version, *, sums_losses: bool, shares_layers: bool = True) -> int:
    collectors, each = common.workers(config, 2)
    _actor_critic(config, lr=5e-4, entropy=0.01)
    rollout = config.read(FRAGMENT, "algo.rollout", parse.count_or_unset, 50) or 50
    # RLlib's learner takes whole replies, each with a fragment of all of one worker's envs.
    env_count = math.ceil(config.read(BATCH, "algo.minibatch", parse.count, 500) / (rollout * each)) * each
    batch = env_count * rollout
    config.put({"algo.rollout": rollout, "algo.minibatch": batch})
    if env_count > collectors * each:
        config.put({"env.count": env_count})
        text = f"a batch has one fragment of each env, so there are {env_count:,} envs and not {collectors * each:,}"
        config.approximated(BATCH, text)
    config.copy("num_epochs num_sgd_iter", "algo.epochs", parse.count, 1)
    # RLlib halves the squared error.
    config.put({"algo.value_coef": config.read("vf_loss_coeff", "algo.value_coef", parse.nonnegative, 0.5) / 2})
    config.put({"algo.normalize_advantages": False})
    # Adam takes the same steps on a mean as on a sum, once the clip and epsilon are divided too.
    divisor = batch if sums_losses else 1
    limit = config.read("grad_clip", "algo.max_grad_norm", parse.positive_or_null, 40.0)
    config.put({"algo.max_grad_norm": limit and limit / divisor, "algo.adam_epsilon": _ADAM_EPSILON / divisor})
    weight = config.copy("vtrace_clip_rho_threshold", "algo.max_weight", parse.positive, 1.0)
    if config.read("vtrace_clip_pg_rho_threshold", "algo.max_weight", parse.positive, 1.0) != weight:
        config.approximated("vtrace_clip_pg_rho_threshold", "the policy gradient also uses vtrace_clip_rho_threshold")

    config.unsupported("opt_type", ("adam",), "optimizer other than Adam")
    config.no_effect("decay momentum epsilon", "it is for RMSProp")
    config.unsupported("minibatch_size", (batch,), "minibatches in IMPALA")
    config.unsupported("replay_proportion", (0,), "replay in IMPALA")
    config.no_effect("replay_buffer_num_slots", "nothing is replayed")
    config.left_out("minibatch_buffer_size", (1,), "a batch's epochs run back to back")
    config.left_out("broadcast_interval", (1,), "a worker gets the newest weights for each fragment")
    config.left_out(_IN_FLIGHT, (1, 2), "a worker is at most one fragment ahead")
    config.left_out("learner_queue_size", (3, 16), "a worker is at most one fragment ahead")
    model.actor_critic(config, version, shares_layers=shares_layers)
    return _BATCHES_IN_AN_ITERATION * batch


def convert_impala(config: Reader, version: Version) -> int:
    config.unsupported("vtrace", (True,), "IMPALA without V-trace")
    return _asynchronous(config, version, sums_losses=version is not Version.NEW)


def convert_appo(config: Reader, version: Version) -> int:
    config.copy("clip_param", "algo.clip", parse.nonnegative, 0.4)
    config.unsupported("use_kl_loss", (False,), "KL penalty in APPO")
    config.no_effect("kl_coeff kl_target", "it belongs to use_kl_loss")
    if config.read("vtrace", "algo.name", parse.flag, True):
        config.approximated("vtrace", "APPO is IMPALA with PPO's clip here, and has no target network")
        config.no_effect("lambda lambda_ use_gae", "RLlib ignores it with V-trace")
    else:
        config.approximated("vtrace", "the advantages come from V-trace, which equals GAE on on-policy data")
        _lambda(config)
    target_keys = "target_network_update_freq target_update_frequency tau target_worker_clipping"
    config.left_out(target_keys, (), "there is no target network")
    iteration_steps = _asynchronous(config, version, sums_losses=False, shares_layers=version is not Version.NEW)
    if version is Version.NEW and config.read("use_circular_buffer", "algo.epochs", parse.flag, True):
        passes = config.read("circular_buffer_iterations_per_batch", "algo.epochs", parse.count, 2)
        config.put({"algo.epochs": passes * config.settings["algo.epochs"]})
        config.approximated("circular_buffer_num_batches", "a batch's epochs run back to back")
    else:
        config.no_effect("circular_buffer_iterations_per_batch circular_buffer_num_batches", "that buffer is not used")
    return iteration_steps
