"""Self-play: opponents and seats, promotion and rollback, resume, and playing against the result."""

import io
import signal

import numpy as np
import pytest

import rollick
from rollick.config.selfplay import SelfPlayConfig
from rollick.training.selfplay.league import chances_of
from support import agent_envs
from support.command import call_command, call_json
from support.run_tools import assert_same_results, bits, logged, manifest, resume, saved_iterations

pytestmark = pytest.mark.learning

GAME = "pettingzoo.classic.tictactoe_v3:env"
GATE = {"iterations": {"min": 3, "step": 2, "max": 99}, "games": {"max": 400}, "alpha": 0.5}
SMALL = {"preset": "none", "env.count": 64, "net.hidden": [32], "threads": 1, "selfplay": {"gate": GATE, "pool": 2}}
SMALL |= {"algo": {"rollout": 16, "epochs": 4, "lr": 1e-2, "normalize_observations": False, "normalize_values": False}}
RARE_GATES = {"selfplay": {"gate": GATE | {"iterations": {"min": 99, "max": 99}}}}


def train(iterations, settings=None, env=GAME):
    return rollick.train(env, {**SMALL, "stop.iterations": iterations, **(settings or {})}, quiet=True)


def step_to_gate(trainer):
    while "gate/decision" not in (metrics := trainer.step()):
        pass
    return metrics


@pytest.mark.slow
def test_it_promotes_rates_and_stores_its_champions():
    run = train(40, {"selfplay.learning_rates": [1e-2] * 9})
    promotions = [line for line in run.history if line.get("gate/decision") == "stronger"]
    assert [line["selfplay/champion"] for line in promotions] == list(range(1, len(promotions) + 1)) and len(
        promotions
    ) >= 2
    for line in promotions:
        assert (
            line["gate/wins"] > line["gate/losses"] and line["gate/evidence_stronger"] >= line["gate/evidence_needed"]
        )
    last = manifest(run.checkpoint)["selfplay"]["ratings"][-1]
    assert 100 < last["low"] < last["elo"] == run.metrics["selfplay/elo"] < last["high"]
    champion = bits(f"{run.path}@champion")
    assert (
        champion == bits(f"{run.path}@best") == bits(train(last["iteration"], {"selfplay.learning_rates": [1e-2] * 9}))
    )
    result = call_json("eval", f"{run.path}@champion", "--opponent", "random", "--episodes", 200)
    assert result["wins"] > 130 and result["wins"] + result["draws"] + result["losses"] == 200
    assert result["reward_mean"] == (result["wins"] - result["losses"]) / 200
    against_start = rollick.evaluate(run, opponent=train(0), episodes=400, stochastic=True)
    assert against_start.wins > 1.5 * against_start.losses  # how much more varies with the processor


def test_opponents_come_by_their_weights_and_seats_rotate():
    config = SelfPlayConfig(pool=3, opponents={"champion": 4, "current": 3, "past": 2, "random": 1})
    assert chances_of(config, 0) == pytest.approx([0.3, 0.1, 0.6, 0, 0])
    assert chances_of(config, 7) == pytest.approx([0.3, 0.1, 0.1, 0.4, 0.1])
    with rollick.Trainer(GAME, SMALL | {"selfplay": config, "algo.lr": 0} | {"algo": {"rollout": 512}}) as trainer:
        trainer.parts.placement.submit(trainer.parts.learners.policy_map.policies, chances_of(config, 7))
        [(segments, ended)] = trainer.parts.placement.wait(bool)
    seats, rows = ended.policy_ids[64:], segments["default"].rows
    assert np.bincount(seats.max(axis=1)) / len(seats) == pytest.approx(chances_of(config, 7), abs=0.02)
    own = seats[ended.env_index[64:] == 5]
    contested = np.flatnonzero(own.max(axis=1))
    assert not seats.min(axis=1).any() and len(set((own[contested].argmin(axis=1) + contested) % 2)) == 1
    filled = np.arange(len(rows.last))[:, None] < segments["default"].length
    assert (rows.last & filled).sum() == (ended.policy_ids == 0).sum()  # the opponents' rows are not recorded
    assert rows.reward[filled].sum() == ended.returns[ended.policy_ids == 0].sum()


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.process)])
@pytest.mark.slow
def test_it_resumes_exactly_across_promotions(workers):
    run, unbroken = train(4), train(16)
    for iterations, count in (9, workers), (16, 0):
        run = resume(run, iterations, {"workers.count": count})
        assert run.resume == "exact"
    assert unbroken.metrics["selfplay/champion"] >= 1
    assert_same_results(run, unbroken)
    assert bits(f"{run.path}@champion") == bits(f"{unbroken.path}@champion")


def test_a_gate_that_a_signal_interrupts_runs_after_the_resume():
    class Signalling(rollick.Callback):
        def on_iteration(self, metrics):
            if metrics["iteration"] == 2:
                self.trainer.parts.learners.league._arena._collector.env.step = self.signal_first(self.trainer)

        def signal_first(self, trainer):
            step = trainer.parts.learners.league._arena._collector.env.step
            return lambda action: (signal.raise_signal(signal.SIGTERM), step(action))

    with pytest.raises(SystemExit):
        rollick.train(GAME, SMALL, callbacks=[Signalling()], out="run", quiet=True)
    assert (saved_iterations("run"), len(logged("run"))) == ([3], 2)
    assert_same_results(resume("run", 3, callbacks=[]), train(3))


def test_a_gates_line_gives_its_games_and_its_p_value(caplog):
    caplog.set_level("INFO", "rollick")
    with rollick.Trainer(GAME, SMALL) as trainer:
        gate = {name.removeprefix("gate/"): value for name, value in step_to_gate(trainer).items()}
    p_value = min(1 / max(gate["evidence_stronger"], gate["evidence_weaker"]), 1)
    games = f"won {gate['wins']}, drew {gate['draws']}, lost {gate['losses']}"
    assert (
        f"({games}; p = {p_value:.2g}, and a decision needs {1 / gate['evidence_needed']:.2g} or less)" in caplog.text
    )


def test_an_env_that_fails_in_a_gate_costs_no_iteration():
    with pytest.raises(ZeroDivisionError), rollick.Trainer(GAME, SMALL) as trainer:
        trainer.parts.learners.league._arena._collector.env.step = lambda _: 1 / 0
        step_to_gate(trainer)
    assert saved_iterations(trainer.path) == [3]
    assert "gate/decision" in resume(trainer.path, 3).history[2]


def test_a_gate_runs_at_the_stop_and_a_resume_trains_as_if_it_had_not():
    run = train(8, RARE_GATES)
    facts = manifest(run.checkpoint)["selfplay"]
    assert (facts["last_gate"], facts["champion"], facts["ratings"][1]["iteration"]) == ("stronger", 1, 8)
    assert facts["ratings"][1]["low"] > 0
    champion = bits(run)
    assert bits(f"{run.path}@champion") == bits(f"{run.path}@best") == champion

    with pytest.raises(KeyboardInterrupt), rollick.Trainer.restore(run, {"checkpoint.keep": 1}) as trainer:
        trainer.save()
        trainer.step()
        raise KeyboardInterrupt
    assert manifest(trainer.checkpoint)["selfplay"]["champion"] == 0 and bits(f"{run.path}@best") == champion

    resumed, unbroken = resume(run, 10), train(10, RARE_GATES)
    assert_same_results(resumed, unbroken)
    assert manifest(resumed.checkpoint)["selfplay"] == manifest(unbroken.checkpoint)["selfplay"]
    assert bits(f"{run.path}@best") == bits(f"{unbroken.path}@best") != champion


def test_until_a_policy_is_promoted_the_best_is_the_trained_one():
    with rollick.Trainer(GAME, SMALL) as trainer:
        trainer.step()
        assert manifest(trainer.save())["selfplay"]["last_gate"] is None
        assert bits(f"{trainer.path}@best") == bits(trainer.policy)
    assert manifest(trainer.checkpoint)["selfplay"]["last_gate"] is not None


def test_a_rate_of_zero_holds_over_the_list_and_an_unchanged_policy_is_not_promoted():
    run = train(7, {"selfplay.learning_rates": [1.0], "algo": SMALL["algo"] | {"lr": 0}})
    with pytest.warns(rollick.RollickWarning, match="No policy of this run has been promoted"):
        assert bits(run) == bits(f"{run.path}@champion")


def test_a_weaker_or_diverged_policy_is_rolled_back_until_the_rates_run_out():
    settings = SMALL | {"selfplay.learning_rates": [1e-9, 1e30, 3e-9], "init_from": train(20), "stop.steps": None}
    with rollick.Trainer(GAME, settings) as trainer:
        champion, learner = bits(trainer.policy), trainer.parts.learner

        def spoil():
            trainer.policy.network.parameters["actor.head.weight"][...] *= -1

        spoil()
        metrics = step_to_gate(trainer)
        assert (metrics["gate/decision"], metrics["learn/lr"], learner.updaters["policy"].steps) == ("weaker", 1e-9, 0)
        assert bits(trainer.policy) == champion and metrics["gate/losses"] > metrics["gate/wins"]
        assert trainer.parts.placement.state_dict()["collectors"][0]["recorders"]["default"]["length"].sum() < 64
        assert trainer.step()["gate/decision"] == "diverged" and bits(trainer.policy) == champion
        assert not trainer.stopped_by
        spoil()
        assert step_to_gate(trainer)["learn/lr"] == 3e-9 and trainer.stopped_by == "gate"
        trainer.save()
    assert rollick.resume(trainer.path, quiet=True).stopped_by == "gate" and bits(trainer.path) == champion
    more = resume(trainer.path, trainer.metrics["iteration"] + 1, {"selfplay.learning_rates": [1, 1, 1, 5e-4]})
    assert more.metrics["learn/lr"] == 5e-4


def test_the_run_stops_when_the_most_training_brings_no_decision():
    gate = {"iterations": {"min": 2, "step": 2, "max": 5}, "games": {"max": 200}, "greedy": True}
    run = train(99, {"selfplay": {"gate": gate, "learning_rates": [1e-12]}})
    gates = [line for line in run.history if "gate/decision" in line]
    assert [(line["iteration"], line["gate/decision"]) for line in gates] == [(at, "undecided") for at in (2, 4, 5)]
    assert run.stopped_by == "gate"
    # The games vary although both sides are deterministic.
    assert all(line[f"gate/{kind}"] > 5 for line in gates for kind in ("wins", "losses"))


@pytest.mark.parametrize("algo", [SMALL["algo"], {"name": "dqn", "warmup": 0, "lr": 1e-2}], ids=["ppo", "dqn"])
def test_an_asymmetric_game_keeps_a_learner_for_each_seat(algo):
    run = train(6, {"env.count": 8, "algo": algo}, agent_envs.HideAndSeek)
    assert list(manifest(run.checkpoint)["policies"]) == ["hider", "seeker"]
    assert all("champion" in entry["files"] for entry in manifest(run.checkpoint)["policies"].values())
    assert rollick.load(run, policy="hider").predict(0)[0] == 2


def test_a_person_plays_in_the_terminal(monkeypatch):
    def play(typed, *words, status=0):
        monkeypatch.setattr("sys.stdin", io.StringIO(typed))
        return call_command("play", run.path, *words, status=status)

    run = train(0)  # it takes the first free square
    shown = play("ten\n5\n5\n3\n7\n").stdout
    assert shown.count("Type one of") == 2 and shown.endswith("  O O X\n  4 X 6\n  X 8 9\n\nYou win.\n")
    assert play("", "--seat", "2").stdout.endswith(
        "  X 2 3\n  4 5 6\n  7 8 9\n\nYour move: \nYou have left the game.\n"
    )
    play("", "--seat", "3", status=2)


def test_the_first_lines_show_the_shares_of_weights_that_were_merged(capsys):
    settings = {"preset": "none", "net.hidden": [4], "selfplay.opponents.current": 1, "stop.iterations": 0}
    rollick.train("pettingzoo.classic.tictactoe_v3:env", settings)
    assert "selfplay against champion 33.3%, current 55.6%, past 5.56%, random 5.56%" in capsys.readouterr().err
