"""A learner server that does PPO's updates with Stable-Baselines3. It does not import rollick.

    python examples/sb3_learner.py --port 50001
    rollick train CartPole-v1 learner.url=http://127.0.0.1:50001

It follows the documented protocol, and serves MLPs with Discrete or Box actions. It listens on loopback only, and
asks for the token in ROLLICK_LEARNER_TOKEN if that is set.
"""

import argparse
import contextlib
import hashlib
import hmac
import itertools
import json
import os
import re
import socketserver
import time
from http.server import BaseHTTPRequestHandler

import numpy as np
import safetensors.numpy
import stable_baselines3
import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.utils import FloatSchedule

TENSORS = "application/x-safetensors"
JSON = "application/json"
MAX_BODY_BYTES = 64 * 10**6
MAX_PARAMETERS = 10**6
MAX_LEARNERS = 16
ACTIVATIONS = {"tanh": torch.nn.Tanh, "relu": torch.nn.ReLU, "elu": torch.nn.ELU, "none": torch.nn.Identity}
SCHEDULES = ("linear", "cosine", "piecewise")
# The keys that this server implements, or that are the run's business. Any other must be off: null, false or 0.
KNOWN_KEYS = {
    "algo": """name lr gamma gae_lambda rollout epochs minibatch sequence_length clip value_coef entropy_coef reward
        bounds_start max_grad_norm adam_epsilon normalize_observations normalize_advantages normalize_values value_clip
        kl_penalty target_kl bootstrap_truncated cloning_coef cloning_minibatch""",
    "net": """hidden activation shared_encoder encoder encoders critic_only recurrent recurrent_size init actor_gain
        log_std_init precision backend""",
}


class Refusal(Exception):
    def __init__(self, status, code, message):
        super().__init__(message)
        self.status = status
        self.code = code


def unpack(body):
    header = json.loads(body[8 : 8 + int.from_bytes(body[:8], "little")])
    return json.loads(header["__metadata__"]["message"]), safetensors.numpy.load(body)


def save(arrays, metadata=None):
    return safetensors.numpy.save({name: np.asarray(array, order="C") for name, array in arrays.items()}, metadata)


def value_at(setting, steps, is_rate=False):
    if not isinstance(setting, dict):
        return setting
    if setting["schedule"] == "piecewise":
        knots, values = np.transpose(setting["points"]).tolist()
        last = np.flatnonzero(values).max(initial=-1)  # the last point above 0
        if not (is_rate and 0 <= last < len(knots) - 1 and steps > knots[last]):
            return float(np.interp(steps, knots, values))
        length = knots[last + 1] - knots[last]
        setting = {"schedule": "linear", "start": values[last], "end": 0, "from_step": knots[last], "steps": length}
    elapsed = max(steps - setting["from_step"], 0)
    length = setting["steps"]
    while is_rate and setting["end"] == 0 and length <= elapsed:  # a rate or a clip never stays at 0
        length *= 2
    done = min(elapsed / length, 1)
    if setting["schedule"] == "cosine":
        done = float(1 - np.cos(np.pi * done)) / 2
    return setting["start"] + (setting["end"] - setting["start"]) * done


def unsupported_in(setup):
    """Yields each setting that this server would otherwise ignore."""
    algo, net = setup["algo"], setup["net"]
    if algo["name"] != "ppo":
        yield f"algo.name={algo['name']}"
        return
    for section, known in KNOWN_KEYS.items():
        for key, value in setup[section].items():
            is_unknown_schedule = isinstance(value, dict) and value.get("schedule") not in (None, *SCHEDULES)
            if is_unknown_schedule or (key not in known.split() and value not in (None, 0)):
                yield f"{section}.{key}={value}"
    encoder = net["encoder"]
    observation = setup["spaces"]["observation"]
    checks = {
        f"net.activation={net['activation']}": net["activation"] not in ACTIVATIONS,
        "net.encoder": encoder["id"] not in ("auto", "flatten") or encoder["conv"] or encoder["hidden"],
        "net.encoders": net["encoders"],
        "net.critic_only": net["critic_only"],
        "net.recurrent": net["recurrent"] != "none",
        "net.precision=bf16": net["precision"] == "bf16",
        "algo.kl_penalty": algo["kl_penalty"]["coef"],
        "data": setup["data_chunks"],
        "observations other than a flat Box": observation["type"] != "Box" or len(observation["shape"]) != 1,
        "actions other than Discrete or a Box": setup["spaces"]["action"]["type"] not in ("Discrete", "Box"),
    }
    yield from (name for name, applies in checks.items() if applies)


def check_setup(setup):
    if faults := list(unsupported_in(setup)):
        raise Refusal(422, "unsupported", f"the Stable-Baselines3 example does not take {' or '.join(faults)}.")


class Normalizer:
    """One of the normalisers among a policy's weights."""

    def __init__(self, weights, name):
        self.count, self.mean, self.variance = (weights[f"{name}.{part}"] for part in ("count", "mean", "variance"))

    def scale(self):
        return np.sqrt(self.variance)

    def normalize(self, values):
        return (values - self.mean) / self.scale() if self.count[0] else values

    def update(self, values):
        self.count += len(values)
        share = len(values) / self.count[0]
        shift = values.mean(0, np.float64) - self.mean
        self.variance[:] = (1 - share) * (self.variance + share * shift**2) + share * values.var(0, np.float64)
        self.mean += share * shift


class Learner:
    def __init__(self, setup):
        check_setup(setup)
        self.algo = setup["algo"]
        self.seed = setup["seed"]
        hidden = setup["net"]["hidden"]
        (self.inputs,) = setup["spaces"]["observation"]["shape"]
        action = setup["spaces"]["action"]
        self.choices = action["n"] if action["type"] == "Discrete" else 0
        self.action_size = 1 if self.choices else int(np.prod(action["shape"]))
        widths = [self.inputs, *hidden, self.choices or self.action_size]
        if sum((a + 1) * b for a, b in itertools.pairwise(widths)) > MAX_PARAMETERS or min(widths) < 1:
            raise Refusal(422, "unsupported", "the network is too large for the Stable-Baselines3 example.")

        # It needs no env: its rollout buffer is filled from each request.
        self.model = model = stable_baselines3.PPO(
            "MlpPolicy",
            None,
            n_steps=2,
            batch_size=max(self.algo["minibatch"], 2),
            n_epochs=self.algo["epochs"],
            clip_range_vf=self.algo["value_clip"],
            normalize_advantage=self.algo["normalize_advantages"],
            vf_coef=self.algo["value_coef"],
            max_grad_norm=self.algo["max_grad_norm"] or float("inf"),
            target_kl=self.algo["target_kl"],
            policy_kwargs={
                "net_arch": hidden,
                "activation_fn": ACTIVATIONS[setup["net"]["activation"]],
                "optimizer_kwargs": {"eps": self.algo["adam_epsilon"]},
            },
            device="cpu",
            _init_setup_model=False,
        )
        model.n_envs = 1
        model.observation_space = spaces.Box(-np.inf, np.inf, (self.inputs,))
        model.action_space = spaces.Discrete(self.choices) if self.choices else spaces.Box(-1, 1, (self.action_size,))
        model._setup_model()

        policy = model.policy
        layers = {"actor.head": policy.action_net, "critic.head": policy.value_net}
        for role, trunk in (("actor", policy.mlp_extractor.policy_net), ("critic", policy.mlp_extractor.value_net)):
            layers |= {f"{role}.{index}": layer for index, layer in enumerate(trunk[::2])}
        self.parameters = {} if self.choices else {"log_std": policy.log_std}
        for name, layer in layers.items():
            self.parameters |= dict(layer.named_parameters(name))
        self.weights = self.state_hash = self.latest = None

    def load(self, weights, optimiser):
        self.weights = {name: array.copy() for name, array in safetensors.numpy.load(weights).items()}
        moments = safetensors.numpy.load(optimiser) if optimiser else {}
        adam = self.model.policy.optimizer
        adam.state.clear()
        for name, parameter in self.parameters.items():
            parameter.data = torch.from_numpy(take(self.weights, name, np.float32, parameter.shape))  # shared memory
            if not moments:
                continue
            for part in ("step", "exp_avg", "exp_avg_sq"):
                shape = () if part == "step" else parameter.shape
                adam.state[parameter][part] = torch.tensor(take(moments, f"{name}/{part}", np.float32, shape))

    def dump(self):
        adam = self.model.policy.optimizer
        moments = {
            f"{name}/{part}": value.numpy()
            for name, parameter in self.parameters.items()
            for part, value in adam.state[parameter].items()
        }
        return save(self.weights), save(moments) if moments else b""

    def read_rows(self, tensors):
        """The rows that hold an action to learn from."""
        acted = tensors["segment/acted"].astype(bool)
        widths = {"observation": (self.inputs,), "action": (self.action_size,)}
        rows = {
            name: take(tensors, f"segment/{name}", np.float32, (*acted.shape, *widths.get(name, ())))[acted]
            for name in ("observation", "action", "log_prob", "value", "advantage", "return")
        }
        if not tensors["segment/mask"][acted].all():
            raise Refusal(422, "unsupported", "the Stable-Baselines3 example does not take action masks.")
        return rows

    def update(self, request, tensors):
        started = time.perf_counter()
        number = request["update"]
        rows = self.read_rows(tensors)
        sent = [tensors[f"state/{part}"].tobytes() for part in ("weights", "optimiser") if "state/weights" in tensors]
        if sent and hashlib.sha256(b"".join(sent)).hexdigest() != request["state_hash"]:
            raise Refusal(400, "bad_request", "state_hash is not the hash of the state that was sent.")
        if self.latest and self.latest[:2] == (number, request["state_hash"]):
            return self.latest[2]  # the first reply was lost
        if self.latest and number <= self.latest[0]:
            raise Refusal(409, "stale_update", "a later update has been applied.")
        if not sent and request["state_hash"] != self.state_hash:
            raise Refusal(409, "state_mismatch", "the server does not hold that state.")

        self.state_hash = None  # if the update fails halfway, the state is none that the run knows
        if sent:
            self.load(*sent)
        has_rows = len(rows["value"]) > 0
        result = self.learn(rows, request) if has_rows else {"gradient_steps": 0, "metrics": {}}
        weights, optimiser = self.dump()
        self.state_hash = hashlib.sha256(weights + optimiser).hexdigest()
        reply = {"update": number, "state_hash": self.state_hash, "version": request["version"] + has_rows}
        reply |= {"results": [result], "seconds": time.perf_counter() - started}
        state = {
            "state/weights": np.frombuffer(weights, np.uint8),
            "state/optimiser": np.frombuffer(optimiser, np.uint8),
        }
        self.latest = number, request["state_hash"], save(state, {"message": json.dumps(reply)})
        return self.latest[2]

    def learn(self, rows, request):
        model, algo = self.model, self.algo
        steps, change = request["steps"], request["rate"]
        rate = value_at(algo["lr"], steps, is_rate=True)
        rate = change["fixed"] if change["fixed"] is not None and rate else rate * change["factor"]
        model.lr_schedule = FloatSchedule(rate)
        model.ent_coef = value_at(algo["entropy_coef"], steps)
        model.clip_range = FloatSchedule(1e9 if algo["clip"] is None else value_at(algo["clip"], steps, is_rate=True))

        observations, values = (Normalizer(self.weights, f"{name}_normaliser") for name in ("observation", "value"))
        if values.count[0] and algo["normalize_values"] and rate:
            old_mean, old_scale = values.mean.copy(), values.scale()
            values.update(rows["return"][:, None])
            # The critic's estimates stay put although their units change.
            weight, bias = self.weights["critic.head.weight"], self.weights["critic.head.bias"]
            weight[:] = weight * old_scale / values.scale()
            bias[:] = (bias * old_scale + old_mean - values.mean) / values.scale()

        buffer = model.rollout_buffer = RolloutBuffer(
            len(rows["value"]), model.observation_space, model.action_space, "cpu"
        )
        seen = observations.normalize(rows["observation"])
        buffer.observations[:, 0] = seen.clip(-10, 10) if observations.count[0] else seen
        buffer.actions[:, 0] = rows["action"]
        buffer.log_probs[:, 0] = rows["log_prob"]
        buffer.values[:, 0] = values.normalize(rows["value"])
        buffer.returns[:, 0] = values.normalize(rows["return"])
        buffer.advantages[:, 0] = rows["advantage"]
        buffer.full = True

        # The shuffle follows from the request alone, so that a retry or a resume gives the same weights.
        np.random.seed([self.seed % 2**32, steps % 2**32])
        model.set_logger(Logger(None, []))
        steps_before = self.gradient_steps()
        try:
            model.train()
        except ValueError as error:  # torch's distributions refuse what is not finite
            raise Refusal(422, "diverged", f"Learning diverged in Stable-Baselines3: {str(error)[:200]}") from None
        if observations.count[0] and algo["normalize_observations"] and rate:
            reach = 10 * observations.scale()  # a wild reading counts as the network sees it
            observations.update(rows["observation"].clip(observations.mean - reach, observations.mean + reach))
        logged = model.logger.name_to_value.items()
        metrics = {name.removeprefix("train/"): float(value) if np.isfinite(value) else None for name, value in logged}
        del metrics["n_updates"]  # it counts from this server's start
        return {"gradient_steps": self.gradient_steps() - steps_before, "metrics": metrics}

    def gradient_steps(self):
        return int(self.model.policy.optimizer.state[self.parameters["actor.head.bias"]].get("step", 0))


def take(tensors, name, dtype, shape):
    if name not in tensors or tensors[name].dtype != dtype or tensors[name].shape != tuple(shape):
        raise Refusal(400, "bad_request", f"the tensor {name} must be {np.dtype(dtype)} {list(shape)}.")
    return tensors[name]


class Handler(BaseHTTPRequestHandler):
    """One request at a time, and one on each connection."""

    timeout = 30
    disable_nagle_algorithm = True

    def answer(self):
        try:
            media_type, content = self.route()
            status = 200
        except (Refusal, ValueError, LookupError, TypeError, safetensors.SafetensorError) as error:
            refusal = error if isinstance(error, Refusal) else Refusal(400, "bad_request", repr(error)[:200])
            status = refusal.status
            media_type = JSON
            content = json.dumps({"error": {"code": refusal.code, "message": str(refusal)}}).encode()
        self.send_response_only(status)
        self.send_header("Content-Type", media_type)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_PUT = do_POST = do_DELETE = answer

    def route(self):
        learners = self.server.learners
        if token := os.environ.get("ROLLICK_LEARNER_TOKEN", "").strip():
            if not hmac.compare_digest(self.headers.get("Authorization", "").encode(), f"Bearer {token}".encode()):
                raise Refusal(401, "unauthorized", "the token is missing or wrong.")
        elif "Origin" in self.headers or self.headers.get("Host", "").split(":")[0] not in ("127.0.0.1", "localhost"):
            raise Refusal(403, "forbidden", "without a token, the server answers no web page.")
        size = int(self.headers.get("Content-Length", 0))
        if not 0 <= size <= MAX_BODY_BYTES:
            raise Refusal(413, "too_large", f"a body has at most {MAX_BODY_BYTES:,} bytes.")

        if (self.command, self.path) == ("GET", "/v1"):
            server = f"stable-baselines3 {stable_baselines3.__version__}"
            return JSON, json.dumps({"protocol": 1, "server": server, "max_body_bytes": MAX_BODY_BYTES}).encode()
        match = re.fullmatch(r"/v1/runs/([\w-]+)/policies/([\w-]+)(/updates)?", self.path)
        if not match:
            raise Refusal(404, "not_found", "there is no such path.")
        name = match.group(1, 2)
        action = self.command, bool(match[3])
        if action == ("PUT", False):
            learners[name] = Learner(unpack(self.rfile.read(size))[0])
            if len(learners) > MAX_LEARNERS:
                del learners[next(iter(learners))]
            return JSON, json.dumps({"optimizer_format": "sb3-ppo-adam-1", "description": "PPO"}).encode()
        if action == ("POST", True):
            body = self.rfile.read(size)
            if name not in learners:
                raise Refusal(404, "unknown_learner", "the server has no such learner.")
            return TENSORS, learners[name].update(*unpack(body))
        if action == ("DELETE", False):
            learners.pop(name, None)
            return JSON, b"{}"
        raise Refusal(404, "not_found", "this path takes no such method.")


class Server(socketserver.TCPServer):
    allow_reuse_address = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", port), Handler)
        self.learners = {}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--port", type=int, default=50001, help="0 takes a free one")
    torch.set_num_threads(1)
    with Server(parser.parse_args().port) as server, contextlib.suppress(KeyboardInterrupt):
        print(f"http://127.0.0.1:{server.server_address[1]}", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    main()
