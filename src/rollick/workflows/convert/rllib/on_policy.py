"""RLlib's PPO, APPO and IMPALA."""

import math

from rollick.workflows.convert import kinds
from rollick.workflows.convert.part import Part
from rollick.workflows.convert.rllib import common, model
from rollick.workflows.convert.rllib.common import BATCH, FRAGMENT, Iteration
from rollick.workflows.convert.rllib.versions import Version

_ADAM_EPSILON = 1e-8
_IN_FLIGHT = (
    "max_sample_requests_in_flight_per_worker",
    "max_requests_in_flight_per_sampler_worker",
    "max_requests_in_flight_per_env_runner",
)
_BATCHES_IN_AN_ITERATION = 100
"""A guess: for IMPALA and APPO, an iteration is ten seconds."""


def _actor_critic(config: Part, *, rate: float, entropy: float) -> None:
    common.scheduled(config, "lr", "algo.lr", rate)
    common.scheduled(config, "entropy_coeff", "algo.entropy_coef", entropy)
    config.put({"algo.normalize_values": False, "algo.adam_epsilon": _ADAM_EPSILON})
    config.part("exploration_config").only("type", ("StochasticSampling",), "other way to explore with this algorithm")
    config.only("optimizer", ({},), "options for the optimiser")
    config.only("use_critic", (True, -1), "policy gradient without a critic")


def _lambda(config: Part) -> None:
    if config.read("use_gae", "algo.gae_lambda", kinds.flag, True):
        config.copy("lambda lambda_", "algo.gae_lambda", kinds.fraction, 1.0)
    else:
        config.approximated("use_gae", "advantages are whole returns less the value, with a critic that is trained")
        config.no_effect("lambda lambda_", "use_gae is off")
        config.put({"algo.gae_lambda": 1.0})


def convert_ppo(config: Part, version: Version) -> Iteration:
    count = math.prod(common.workers(config, 2))
    _actor_critic(config, rate=5e-5, entropy=0.0)
    _lambda(config)
    batch = config.read(BATCH, "algo.rollout", kinds.count, 4000)
    fragment = config.read(FRAGMENT, "algo.rollout", kinds.count_or_unset, 200 if version is Version.OLD else None)
    config.put({"algo.rollout": (rollout := math.ceil(batch / count))})
    if fragment and (theirs := math.ceil(batch / (count * fragment)) * count * fragment) > 1.1 * rollout * count:
        text = (
            f"a batch has {rollout * count:,} rows, as asked; whole fragments of {fragment:,} would make it {theirs:,}"
        )
        config.approximated(BATCH, text)
    config.copy("minibatch_size sgd_minibatch_size", "algo.minibatch", kinds.count, 128)
    config.copy("num_epochs num_sgd_iter", "algo.epochs", kinds.count, 30)
    config.copy("clip_param", "algo.clip", kinds.weight, 0.3)
    config.copy("vf_loss_coeff", "algo.value_coef", kinds.weight, 1.0)
    config.put({"algo.max_grad_norm": config.read("grad_clip", "algo.max_grad_norm", kinds.positive, None)})
    for name in ("shuffle_sequences", "shuffle_batch_per_epoch"):
        config.left_out(name, (True,), "the rows are shuffled in each epoch")
    if config.peek("vf_clip_param") in (math.inf, "Infinity", "inf"):
        config.no_effect("vf_clip_param", "it sets no limit")
    elif version is Version.OLD:
        config.copy("vf_clip_param", "algo.value_clip", kinds.positive, 10.0)
    else:
        config.approximated("vf_clip_param", "the squared error of a value is not capped")

    is_on = config.read("use_kl_loss", "algo.kl_penalty.coef", kinds.flag, True)
    if (weight := config.read("kl_coeff", "algo.kl_penalty.coef", kinds.weight, 0.2)) and is_on:
        config.put({"algo.kl_penalty.coef": weight})
        config.copy("kl_target", "algo.kl_penalty.target", kinds.positive, 0.01)
        how = "the divergence is estimated from the actions taken, and a low one divides its weight by 1.5 and not by 2"
        config.approximated("kl_coeff", how)
    else:
        config.no_effect("kl_target", "there is no KL penalty")
    model.actor_critic(config, version, shares_layers=False)
    return Iteration(batch, is_exact=True)


def _asynchronous(config: Part, version: Version, *, sums_losses: bool, shares_layers: bool = True) -> Iteration:
    collectors, each = common.workers(config, 2)
    _actor_critic(config, rate=5e-4, entropy=0.01)
    rollout = config.read(FRAGMENT, "algo.rollout", kinds.count_or_unset, 50) or 50
    # RLlib's learner takes whole replies, each with a fragment of all of one worker's envs.
    columns = math.ceil(config.read(BATCH, "algo.minibatch", kinds.count, 500) / (rollout * each)) * each
    config.put({"algo.rollout": rollout, "algo.minibatch": (batch := columns * rollout)})
    if columns > collectors * each:
        config.put({"env.count": columns})
        text = f"a batch takes one fragment from each env, so there are {columns:,} envs and not {collectors * each:,}"
        config.approximated(BATCH, text)
    config.copy("num_epochs num_sgd_iter", "algo.epochs", kinds.count, 1)
    # RLlib halves the squared error.
    config.put({"algo.value_coef": config.read("vf_loss_coeff", "algo.value_coef", kinds.weight, 0.5) / 2})
    config.put({"algo.normalize_advantages": False})
    # Adam takes the same steps on a mean as on a sum, once the clip and epsilon are divided too.
    rows, limit = (
        batch if sums_losses else 1,
        config.read("grad_clip", "algo.max_grad_norm", kinds.optional(kinds.positive), 40.0),
    )
    config.put({"algo.max_grad_norm": limit and limit / rows, "algo.adam_epsilon": _ADAM_EPSILON / rows})
    weight = config.copy("vtrace_clip_rho_threshold", "algo.max_weight", kinds.positive, 1.0)
    if config.read("vtrace_clip_pg_rho_threshold", "algo.max_weight", kinds.positive, 1.0) != weight:
        config.approximated("vtrace_clip_pg_rho_threshold", "the policy's gradient has vtrace_clip_rho_threshold too")

    config.only("opt_type", ("adam",), "optimiser but Adam")
    config.no_effect("decay momentum epsilon", "it is for RMSProp")
    config.only("minibatch_size", (batch,), "minibatches in IMPALA")
    config.only("replay_proportion", (0,), "replay in IMPALA")
    config.no_effect("replay_buffer_num_slots", "nothing is replayed")
    config.left_out("minibatch_buffer_size", (1,), "the passes over a batch follow each other at once")
    config.left_out("broadcast_interval", (1,), "a worker gets the newest weights for each fragment")
    for name in _IN_FLIGHT:
        config.left_out(name, (1, 2), "a worker is at most one fragment ahead")
    config.left_out("learner_queue_size", (3, 16), "a worker is at most one fragment ahead")
    model.actor_critic(config, version, shares_layers=shares_layers)
    return Iteration(_BATCHES_IN_AN_ITERATION * batch)


def convert_impala(config: Part, version: Version) -> Iteration:
    config.only("vtrace", (True,), "IMPALA without V-trace")
    return _asynchronous(config, version, sums_losses=version is not Version.NEW)


def convert_appo(config: Part, version: Version) -> Iteration:
    config.copy("clip_param", "algo.clip", kinds.weight, 0.4)
    config.only("use_kl_loss", (False,), "KL penalty in APPO")
    config.no_effect("kl_coeff kl_target", "it belongs to use_kl_loss")
    if config.read("vtrace", "algo.name", kinds.flag, True):
        config.approximated("vtrace", "APPO is IMPALA with PPO's clip here, and has no target network")
        config.no_effect("lambda lambda_ use_gae", "with V-trace, RLlib does not go by it")
    else:
        config.approximated(
            "vtrace", "the advantages are V-trace's, which are GAE's as long as the policy has not moved"
        )
        _lambda(config)
    for name in ("target_network_update_freq", "target_update_frequency", "tau", "target_worker_clipping"):
        config.left_out(name, (), "there is no target network")
    iteration = _asynchronous(config, version, sums_losses=False, shares_layers=version is not Version.NEW)
    if version is Version.NEW and config.read("use_circular_buffer", "algo.epochs", kinds.flag, True):
        passes = config.read("circular_buffer_iterations_per_batch", "algo.epochs", kinds.count, 2)
        config.put({"algo.epochs": passes * config.ledger.settings["algo.epochs"]})
        config.approximated("circular_buffer_num_batches", "the passes over a batch follow each other at once")
    else:
        config.no_effect("circular_buffer_iterations_per_batch circular_buffer_num_batches", "that buffer is not used")
    return iteration
