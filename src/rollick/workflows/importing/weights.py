"""Finds the `net` settings for a model's layers, and lays its tensors out as Rollick's networks have them."""

import re
from typing import Any

import numpy as np
from gymnasium import spaces as gym

from rollick.base.arrays import Array, NamedArrays
from rollick.base.errors import InputError
from rollick.data.spaces import Spaces
from rollick.networks.config import NetConfig
from rollick.networks.encoders import plan_encoders
from rollick.policies.normaliser import ALWAYS_KEPT
from rollick.workflows.importing.archive import Model, Normalizer
from rollick.workflows.importing.observations import Match

Dense = tuple[Array, Array]
"""A weight and a bias."""
_NATURE_LAYERS = (0, 2, 4)
_LSTM_TENSORS = ("weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0")
_LOG_STD_FOR_SDE = -1.0


class Weights:
    """Call the method for the model's kind, and then `finish`. Each tensor that it takes leaves `_theirs`."""

    def __init__(self, model: Model, spaces: Spaces, matches: list[Match]) -> None:
        self._model = model
        self._spaces = spaces
        self._matches = matches
        self._theirs = dict(model.tensors)
        self.arrays: NamedArrays = {}
        self.net: dict[str, Any] = {"encoder": {"id": "flatten"}, "encoders": {}}

    def _take(self, name: str) -> Dense:
        return self._theirs.pop(f"{name}.weight"), self._theirs.pop(f"{name}.bias")

    def _put(self, name: str, layer: Dense) -> None:
        self.arrays[f"{name}.weight"], self.arrays[f"{name}.bias"] = layer

    def _take_sequence(self, name: str) -> list[Dense]:
        """The linear layers of an nn.Sequential, in which activations stand between them."""
        layers: list[Dense] = []
        while f"{name}.{2 * len(layers)}.weight" in self._theirs:
            layers.append(self._take(f"{name}.{2 * len(layers)}"))
        return layers

    def _put_mlp(self, name: str, layers: list[Dense], inputs: tuple[Array, Array] | None) -> list[int]:
        """The last layer is the head. Returns the others' widths."""
        first = layers[0] if inputs is None else (_on_our_features(layers[0][0], *inputs), layers[0][1])
        *hidden, head = first, *layers[1:]
        for index, layer in enumerate(hidden):
            self._put(f"{name}.{index}", layer)
        self._put(f"{name}.head", head)
        return [len(bias) for _, bias in hidden]

    def _encoders(self, theirs: str, ours: str) -> tuple[Array, Array]:
        """Takes a features extractor. For each of Rollick's features, it returns the model's index and a factor."""
        prefixes = {m.key: theirs if m.key is None else f"{theirs}.extractors.{m.key}" for m in self._matches}
        places, factors = {}, {}
        start = 0
        for match in self._matches:
            head = self._theirs.get(f"{prefixes[match.key]}.linear.0.bias")
            if head is not None:
                config = {"id": "nature", "hidden": [len(head)], "channels": match.channels()}
                self.net |= {"encoder": config} if match.key is None else {}
                self.net["encoders"] |= {} if match.key is None else {match.key: config}
            own = np.argsort(match.columns.ravel()) if head is None else np.arange(len(head))
            places[match.part.path] = start + own
            factors[match.part.path] = np.full(len(own), match.factor if head is None else 1.0)
            start += len(own)
        net = NetConfig.model_validate({key: self.net[key] for key in ("encoder", "encoders")})
        plans = plan_encoders(self._spaces.observations, net.encoder, net.encoders, "relu", "net")
        for index, plan in enumerate(plans):
            for match in self._matches:
                if plan.grid and plan.parts[0].path == match.part.path:
                    self._nature_cnn(prefixes[match.key], f"{ours}.{index}", match)
        paths = [part.path for plan in plans for part in plan.parts]
        return np.concatenate([places[path] for path in paths]), np.concatenate([factors[path] for path in paths])

    def _nature_cnn(self, theirs: str, ours: str, match: Match) -> None:
        for index, number in enumerate(_NATURE_LAYERS):
            weight, bias = self._take(f"{theirs}.cnn.{number}")
            self._put(f"{ours}.body.conv.{index}", (weight if index else weight * match.factor, bias))
        filters = len(bias)
        weight, bias = self._take(f"{theirs}.linear.0")
        by_place = weight.reshape(len(bias), filters, -1).transpose(0, 2, 1)  # torch flattens filter by filter
        self._put(f"{ours}.dense.0", (by_place.reshape(len(bias), -1), bias))

    def _drop(self, pattern: str) -> None:
        self._theirs = {name: array for name, array in self._theirs.items() if not re.match(pattern, name)}

    def actor_critic(self, *, is_maskable: bool) -> None:
        self.net["shared_encoder"] = is_shared = bool(self._model.options.get("share_features_extractor", True))
        if is_shared:  # one extractor is stored under all three names
            actor_inputs = critic_inputs = self._encoders("features_extractor", "encoder")
        else:
            actor_inputs = self._encoders("pi_features_extractor", "actor.encoder")
            critic_inputs = self._encoders("vf_features_extractor", "critic.encoder")
        self._drop(r"(pi_|vf_)features_extractor\." if is_shared else r"features_extractor\.")
        inputs: dict[str, Any] = {"actor": actor_inputs, "critic": critic_inputs}
        if "lstm_actor.weight_hh_l0" in self._theirs:
            self._lstms(inputs)
            inputs = dict.fromkeys(inputs)
        shared = self._take_sequence("mlp_extractor.shared_net")  # before version 1.8
        actor = [*shared, *self._take_sequence("mlp_extractor.policy_net"), self._action_head(is_maskable)]
        critic = [*shared, *self._take_sequence("mlp_extractor.value_net"), self._take("value_net")]
        self._set_widths(
            self._put_mlp("actor", actor, inputs["actor"]), self._put_mlp("critic", critic, inputs["critic"])
        )
        self.arrays["masked"] = np.array([is_maskable], np.uint8)

    def _lstms(self, inputs: dict[str, tuple[Array, Array]]) -> None:
        """With `shared_lstm`, the critic gets a copy of the actor's."""
        if "lstm_actor.weight_hh_l1" in self._theirs or "critic.weight" in self._theirs:
            raise InputError("n_lstm_layers above 1, and a critic without an LSTM, cannot be imported.")
        has_own = "lstm_critic.weight_hh_l0" in self._theirs
        for trunk, source in (("actor", "lstm_actor"), ("critic", "lstm_critic" if has_own else "lstm_actor")):
            first, *others = (self._theirs[f"{source}.{name}"] for name in _LSTM_TENSORS)
            tensors = _on_our_features(first, *inputs[trunk]), *others
            self.arrays |= {f"{trunk}.memory.{name}": array for name, array in zip(_LSTM_TENSORS, tensors, strict=True)}
        self._drop(r"lstm_(actor|critic)\.")
        self.net |= {"recurrent": "lstm", "recurrent_size": others[0].shape[1]}

    def _action_head(self, is_maskable: bool) -> Dense:
        weight, bias = self._take("action_net")
        if isinstance(self._spaces.action, gym.Box):  # Rollick's outputs are -1 and 1 at the bounds
            limits = self._spaces.actions.range()
            radius = np.where(limits.radius > 0, limits.radius, 1)
            log_std = self._theirs.pop("log_std")
            self.arrays["log_std"] = (
                log_std - np.log(radius) if log_std.ndim == 1 else np.full_like(bias, _LOG_STD_FOR_SDE)
            )
            return weight / radius[:, None], (bias - limits.centre) / radius
        self.arrays["log_std"] = np.zeros(0)
        if isinstance(self._spaces.action, gym.MultiBinary) and not is_maskable:  # it has a logit for each 1 only
            return np.stack([0 * weight, weight], 1).reshape(2 * len(bias), -1), np.stack([0 * bias, bias], 1).ravel()
        return weight, bias

    def _set_widths(self, actor: list[int], critic: list[int]) -> None:
        self.net |= {"hidden": actor, "critic_hidden": None if critic == actor else critic}

    def q_network(self, name: str) -> None:
        inputs = self._encoders(f"{name}.features_extractor", "q.encoder")
        *hidden, (weight, bias) = self._take_sequence(f"{name}.{name}")
        by_choice = np.arange(len(bias)).reshape(-1, self._spaces.choices).T.ravel()  # QR-DQN goes by quantile
        self.net["hidden"] = self._put_mlp("q", [*hidden, (weight[by_choice], bias[by_choice])], inputs)

    def actor_and_critics(self, *, is_stochastic: bool) -> None:
        inputs = self._encoders("actor.features_extractor", "actor.encoder")
        layers = (
            [*self._take_sequence("actor.latent_pi"), self._gaussian_head()]
            if is_stochastic
            else self._take_sequence("actor.mu")
        )
        actor = self._put_mlp("actor", layers, inputs)
        places, factors = self._encoders("critic.features_extractor", "q1.encoder")
        actions = np.arange(self._spaces.action_size)
        inputs = np.concatenate([places, len(places) + actions]), np.concatenate([factors, np.ones(len(actions))])
        critics = [self._take_sequence(f"critic.qf{index}") for index in range(2)]
        if (is_stochastic and not critics[1]) or "critic.qf2.0.weight" in self._theirs:
            raise InputError("n_critics cannot be imported unless it is 2, or in TD3 and DDPG 1.")
        widths = [self._put_mlp(f"q{index}", layers, inputs) for index, layers in enumerate(critics, 1) if layers]
        self._set_widths(actor, widths[0])

    def _gaussian_head(self) -> Dense:
        mean = self._take("actor.mu" if "actor.mu.weight" in self._theirs else "actor.mu.0")
        if self._theirs.pop("actor.log_std", None) is None:
            log_std = self._take("actor.log_std")
        else:
            log_std = np.zeros_like(mean[0]), np.full_like(mean[1], _LOG_STD_FOR_SDE)
        return np.concatenate([mean[0], log_std[0]]), np.concatenate([mean[1], log_std[1]])

    def add_statistics(self, normalizer: Normalizer, *, is_on_policy: bool) -> None:
        if normalizer.observations:
            size = self._spaces.observation_size
            mean = np.zeros(size)
            variance = np.ones(size)
            is_kept = np.full(size, ALWAYS_KEPT, np.uint8)
            for match in self._matches:
                if moments := normalizer.observations.get(match.key):
                    columns = match.part.start + match.columns_for(moments.mean.shape)
                    mean[columns] = moments.mean
                    variance[columns] = moments.variance
                    is_kept[columns] = 0
            count = max(moments.count for moments in normalizer.observations.values())
            self._put_statistics("observation_normaliser", count, mean, variance)
            self.arrays["observation_normaliser.kept"] = is_kept
        # The critics have learned from rewards that were divided by the deviation of the returns.
        if (returns := normalizer.returns) and is_on_policy:
            self._put_statistics("value_normaliser", returns.count, np.zeros(1), returns.variance.reshape(1))
        elif returns:
            self.arrays["rewards.unit"] = np.sqrt(returns.variance).reshape(1)

    def _put_statistics(self, name: str, count: int, mean: Array, variance: Array) -> None:
        self.arrays |= {f"{name}.count": np.array([count]), f"{name}.mean": mean, f"{name}.variance": variance}

    def finish(self) -> None:
        if self._theirs:
            raise InputError(f"The model's tensor {min(self._theirs)[:100]} has no place in Rollick's networks.")
        if not all(np.isfinite(array).all() for array in self.arrays.values()):
            raise InputError("The model's weights hold NaN or an infinite value, so its training had diverged.")


def _on_our_features(weight: Array, places: Array, factors: Array) -> Array:
    if weight.shape[1] != len(places):
        raise ValueError(f"a first layer takes {weight.shape[1]:,} values, and its observations give {len(places):,}")
    reordered: Array = weight[:, places] * factors
    return reordered
