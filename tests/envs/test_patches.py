"""What a script changes in an env's class or module is trained on, or refused. It is never left out."""

import importlib
import sys
from contextlib import closing
from pathlib import Path

import gymnasium
import pytest
from gymnasium.envs.classic_control import AcrobotEnv, CartPoleEnv, pendulum
from pettingzoo.classic.tictactoe.board import Board

import rollick
from rollick import InputError
from rollick.envs import patches
from support.env_probes import TINY, build, first_choice, record

SHOP = """
import os
import random
import numpy as np
import shop_settings
from shop_rules import RULES
from support.env_probes import Constant

FEE = 1.0
WIDTH, HEIGHT = 3, 4
LIMITS = {"stock": 5}
PRICES = np.ones(3)
PORT = 2000 + int(os.environ.get("ROLLICK_WORKER", -1))
CACHE = {}
STEP = 1 / 50
TURN = np.array([2 * np.pi * STEP])
LEVELS = [1, 2]
SOCKET = None
if SOCKET is None:
    SOCKET = os.environ.get("SHOP_SOCKET", "a")
_has_logging = False

def set_fee(fee):
    global FEE
    FEE = fee

def start_logging():
    global _has_logging
    _has_logging = not _has_logging

def play():
    random.shuffle(LEVELS)
    shop_settings.SALES["all"] += 1

class Shop(Constant):
    made = 0
    tax = 0.0

    def __init__(self):
        super().__init__()
        Shop.made += 1
        CACHE[Shop.made] = self.tax = self.tax

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, FEE * PRICES[0], *rest
"""


@pytest.fixture
def import_shop(monkeypatch):
    """Each call imports it afresh, as another process would."""
    Path("shop.py").write_text(SHOP)
    Path("shop_settings.py").write_text("RENT = 7\nSALES = {'all': 0}")
    Path("shop_rules.py").write_text("RULES = dict(returns=False)")
    monkeypatch.syspath_prepend(Path.cwd())

    def forget():
        for name in ("shop", "shop_settings", "shop_rules"):
            sys.modules.pop(name, None)

    yield lambda: forget() or importlib.import_module("shop")
    forget()


def test_a_patched_step_is_played_in_place_of_the_compiled_env(monkeypatch):
    step = CartPoleEnv.step
    monkeypatch.setattr(CartPoleEnv, "step", lambda self, action: (step(self, action)[0], 9.0, True, False, {}))
    assert {episode.reward for episode in record("CartPole-v1", policy=first_choice, segments=1)[1]} == {9}
    with pytest.raises(InputError, match=r"a change to .*CartPoleEnv.step customises it"):
        build("CartPole-v1", backend="compiled")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("name", "target", "settings", "fast"),
    [
        ("Acrobot-v1", (AcrobotEnv, "LINK_MASS_1"), {}, "compiled"),
        ("Pendulum-v1", (pendulum, "DEFAULT_X"), {}, "compiled"),
        (
            "pettingzoo.classic.tictactoe_v3:env",
            (Board, "play_turn"),
            {},
            "compiled",
        ),
        pytest.param("ALE/Pong-v5", ("ale_py.env.AtariEnv.step",), {"atari": True}, "ale", marks=pytest.mark.learning),
    ],
)
def test_the_fast_version_serves_only_while_the_original_is_unchanged(name, target, settings, fast, monkeypatch):
    def backend():
        with closing(build(name, 1, **settings)) as env:
            return env.backend

    with monkeypatch.context() as patch:
        patch.setattr(*target, 2.0)
        assert backend() != fast
    assert backend() == fast


def test_using_the_original_is_no_change_to_it():
    gymnasium.make_vec("CartPole-v1", 2, vectorization_mode="sync").reset()
    assert build("CartPole-v1").backend == "compiled"


@pytest.mark.parametrize(
    ("change", "found"),
    [
        ("pass", {}),
        ("shop.FEE = 2.0", {"shop.FEE": True}),
        ("shop.HEIGHT = 9", {"shop.HEIGHT": True}),
        ("shop.LIMITS['stock'] = 9", {"shop.LIMITS": True}),
        ("shop.Shop.tax = 0.2", {"shop.Shop.tax": True}),
        ("shop.Shop.step = lambda self, action: None", {"shop.Shop.step": True}),
        ("shop.Shop.reset = lambda self: None", {"shop.Shop.reset": True}),
        ("shop.shop_settings.RENT = 0", {"shop_settings.RENT": True}),
        ("shop.RULES['returns'] = True", {"shop.RULES": False, "shop_rules.RULES": True}),
        ("shop.set_fee(2.0)", {"shop.FEE": True}),
        ("shop.STEP = 0.1; shop.TURN[0] = 1", {"shop.STEP": True, "shop.TURN": True}),
        ("shop.PRICES[0] = 2", {"shop.PRICES": False}),
        ("shop.SOCKET = 'b'", {"shop.SOCKET": False}),
        ("shop.start_logging()", {"shop._has_logging": False}),
        ("shop.play(); shop.LEVELS[:] = 2, 1", {"shop.LEVELS": False, "shop_settings.SALES": False}),
        ("shop.Shop(), shop.Shop()", {"shop.Shop.made": False, "shop.CACHE": False}),
    ],
)
def test_a_scripts_changes_are_told_from_the_modules_own(change, found, import_shop):
    exec(change, {"shop": import_shop()})
    fingerprints = patches.fingerprints_of_envs([])
    import_shop().Shop()
    assert dict(patches.missing_here(fingerprints)) == found


def test_a_computed_value_is_a_patch_if_the_script_assigns_to_it(import_shop, monkeypatch):
    Path("script.py").write_text("import shop\nshop.PRICES = shop.PRICES * 2")
    import_shop()
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "__main__", importlib.import_module("script"))
        fingerprints = patches.fingerprints_of_envs([])
    del sys.modules["script"]
    import_shop()
    assert dict(patches.missing_here(fingerprints)) == {"shop.PRICES": True}


@pytest.mark.process
def test_auto_keeps_a_changed_env_in_this_process(import_shop, monkeypatch):
    monkeypatch.setattr("rollick.training.parts.usable_cores", lambda: 2)
    shop = import_shop()
    shop.PRICES[0] = 3
    with rollick.Trainer("shop:Shop", TINY | {"workers.count": "auto"}) as trainer:
        assert "shop.PRICES would not be the same in a worker" in trainer.parts.describe()["workers"]
        assert trainer.step()["reward_mean"] == 15


@pytest.mark.process
@pytest.mark.slow
def test_workers_that_were_asked_for_refuse_a_change_unless_the_factory_makes_it(import_shop):
    shop = import_shop()
    shop.FEE = 2.0
    with pytest.raises(InputError, match=r"shop.FEE is not the same in a worker.*in the env's factory"):
        rollick.train("shop:Shop", TINY | {"workers.count": 1}, quiet=True)

    def make():
        shop.FEE = 2.0
        return shop.Shop()

    assert rollick.train(make, TINY | {"workers.count": 1}, quiet=True).metrics["reward_mean"] == 10
