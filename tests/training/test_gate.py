"""The gate's statistics and the ratings, on simulated games."""

import numpy as np
import pytest
from scipy import optimize, special

from rollick.config.selfplay import GateConfig
from rollick.training.selfplay.gate import judge, results_by_seat
from rollick.training.selfplay.ratings import RANDOM_PLAYER, Pairing, fit_ratings

ONE_ROUND = {"iterations": {"min": 10, "max": 10}}


def decisions(wins, champions_wins=(0.5, 0.5), *, draws=0.0, trials=200, **config):
    """`wins` are the candidate's chances in each seat, among the games that are not drawn."""
    random, gate = np.random.default_rng(0), GateConfig(**config)

    def play(first, count):
        signs = (np.where(random.random((count, 2)) < own, 1.0, -1.0) for own in (wins, champions_wins))
        return tuple(own * (random.random((count, 2)) >= draws) for own in signs)

    return np.array([judge(play, 2, gate).decision for _ in range(trials)])


@pytest.mark.parametrize(("wins", "draws"), [((0.5, 0.5), 0.0), ((0.8, 0.2), 0.0), ((0.5, 0.5), 0.9)])
@pytest.mark.learning
def test_equal_players_are_promoted_at_most_at_the_configured_rate(wins, draws):
    found = decisions(
        wins, wins, draws=draws, trials=150, alpha=0.2, games={"min": 20, "step": 20, "max": 400}, **ONE_ROUND
    )
    assert 0 < np.mean(found == "stronger") <= 0.2 and np.mean(found == "weaker") <= 0.2


@pytest.mark.learning
def test_the_rate_holds_over_all_the_rounds_of_a_challenge():
    found = decisions(
        (0.5, 0.5), trials=500, alpha=0.1, iterations={"min": 1, "step": 1, "max": 10}, games={"max": 600}
    )
    assert (found.reshape(50, 10) == "stronger").any(axis=1).mean() <= 0.1


def test_a_player_that_wins_six_in_ten_is_promoted_and_its_mirror_is_rolled_back():
    assert np.mean(decisions((0.6, 0.6)) == "stronger") >= 0.99
    assert np.mean(decisions((0.4, 0.4)) == "weaker") >= 0.99


def test_a_seat_is_judged_by_what_the_champion_makes_of_it():
    assert np.mean(decisions((0.9, 0.3), (0.8, 0.2)) == "stronger") >= 0.97  # though it loses most games in one
    assert np.mean(decisions((0.95, 0.3)) == "mixed") >= 0.97  # though it wins most games in all


def test_results_sum_to_zero_for_any_number_of_seats():
    assert results_by_seat(np.array([[3.0, 3.0, -7.0], [1.0, 2.0, 3.0]])).tolist() == [[0.5, 0.5, -1], [-1, 0, 1]]


@pytest.mark.learning
def test_ratings_are_the_likeliest_and_their_intervals_cover_the_truth():
    random, truth, covered = np.random.default_rng(0), {RANDOM_PLAYER: 0, 0: 150, 1: 300, 2: 350}, []
    for _ in range(200):
        pairs = [(0, RANDOM_PLAYER), (1, 0), (2, 1), (2, 0)]
        chances = [1 / (1 + 10 ** ((truth[other] - truth[one]) / 400)) for one, other in pairs]
        pairings = [
            Pairing(*pair, random.binomial(200, chance), 200) for pair, chance in zip(pairs, chances, strict=True)
        ]
        ratings = fit_ratings(pairings)
        covered.append(ratings[2].low < 350 < ratings[2].high)

    def surprise(elos):
        gaps = [(np.append(elos, 0)[one] - np.append(elos, 0)[other]) * np.log(10) / 400 for one, other in pairs]
        return -sum(
            (p.points + 0.5) * special.log_expit(g) + (200.5 - p.points) * special.log_expit(-g)
            for p, g in zip(pairings, gaps, strict=True)
        )

    assert [ratings[player].elo for player in range(3)] == pytest.approx(
        optimize.minimize(surprise, np.zeros(3)).x, abs=0.5
    )
    assert 0.9 <= np.mean(covered) < 1
    assert np.isfinite(fit_ratings([Pairing(0, RANDOM_PLAYER, 10**6, 10**6)])[0]).all()
