import subprocess
import sys

import gymnasium
import pytest

import rollick
from rollick.base import yaml_text
from support.command import call_command, call_json
from support.foreign_files import RL_GAMES, RLLIB, ZOO, edited, resolved, write


def test_the_output_is_a_file_that_trains_as_the_source_does():
    file = edited(RL_GAMES, {"params.config.line\nbreak: x": 1})
    assert "--lenient" in call_json("convert", file, status=2)["error"]
    done = call_command("convert", file, "--lenient", "seed=3")
    assert "dropped: params.config.line" in done.stderr and "# mapped: params.config.tau" in done.stdout
    printed = rollick.train(write(done.stdout, "own.yaml"), quiet=True)
    direct = rollick.train(file, {"seed": 3}, lenient=True, quiet=True)
    assert printed.config == direct.config and printed.metrics["iteration"] == 10


def test_a_sweep_is_printed_for_tune_and_refused_by_train():
    file = edited(RLLIB, {"trial.config.lr": {"grid_search": [0.1, 0.2]}})
    printed = yaml_text.parse(call_command("convert", file).stdout, "printed").value
    assert printed == rollick.convert(file).settings and len(printed["tune"]["points"]) == 2
    with pytest.raises(rollick.InputError, match=r"rollick tune file\.yaml"):
        rollick.train(file)


def test_tune_runs_a_files_experiments_with_the_overrides():
    paths = [{"path": "config.gamma", "value": [0.5, 0.6]}, {"path": "config.tau", "value": [0.7, 0.8]}]
    file = edited(RL_GAMES, {"experiment_config": {"experiments": [{"exp": paths}]}})
    settings = {"seed": {"grid": [4, 5]}, "stop.iterations": 1, "tune.parallel": 0, "tune.fresh_seeds": 0}
    sweep = rollick.tune(file, settings | {"tune.metric": "steps"}, quiet=True)
    configs = [trial.config for trial in sweep.trials if trial.status == "finished"]
    found = sorted((config["algo"]["gamma"], config["algo"]["gae_lambda"], config["seed"]) for config in configs)
    assert found == [(0.5, 0.7, 4), (0.5, 0.7, 5), (0.6, 0.8, 4), (0.6, 0.8, 5)]


def test_a_factory_stands_in_for_an_env_that_only_the_user_has():
    file = edited(RL_GAMES, {"params.config.env_name": "rlgpu", "params.config.num_actors": "${....task.env.numEnvs}"})
    assert rollick.convert(file).notes[0].startswith("needs: params.config.env_name")
    run = rollick.train(file, {"env": lambda: gymnasium.make("Pendulum-v1"), "env.count": 3}, quiet=True)
    assert run.config.env.count == 3 and run.metrics["steps"] > 0


def test_a_module_of_ones_own_replaces_the_files_network():
    file = edited(ZOO, {"Acrobot-v1.policy": "mine.Policy"}, "ppo.yml")
    assert resolved(file, {"env": "Acrobot-v1", "net.module": "mine:Net"}).net.module.id == "mine:Net"


@pytest.mark.process
def test_convert_imports_nothing_that_the_file_names():
    write("raise SystemExit('imported')", "trap.py")
    file = edited(ZOO, {"atari.env_wrapper": ["trap.Wrapper"]}, "ppo.yml")
    code = (
        f"import sys, rollick; [rollick.convert({file!r}, dict(env=env)) for env in ('ALE/Pong-v5', 'trap:Env-v0')];"
        "print(sys.modules.keys() & {'torch', 'ray', 'stable_baselines3', 'trap'})"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


@pytest.mark.parametrize("text", [ZOO, RLLIB, RL_GAMES], ids=["zoo", "rllib", "rl_games"])
@pytest.mark.parametrize(("algo", "env"), [("ppo", "Acrobot-v1"), ("dqn", "Acrobot-v1"), ("sac", "Pendulum-v1")])
def test_no_scaling_is_left_on_auto(text, algo, env):
    text = text.replace("Acrobot-v1", env)
    settings = resolved(write(text, "ppo.yml"), {"env": env, "algo": algo}, lenient=True).algo.model_dump()
    assert "auto" not in [settings.get("huber"), settings["normalize_observations"], *settings["reward"].values()]
