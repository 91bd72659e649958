"""docs/reference/configuration.md and docs/reference/commands.md say what the code does."""

import inspect
import re

import pytest

import rollick
from rollick.algos.ppo import PPOConfig
from rollick.algos.registry import find_algorithm
from rollick.algos.rnd import RNDConfig
from rollick.base import yaml_text
from rollick.base.config import CodeConfig, Section, keys_of
from rollick.base.schedules import Adaptive, Linear, Piecewise
from rollick.cli.main import COMMANDS
from rollick.config.policy_configs import PolicyConfig, TurnsConfig
from rollick.config.selfplay import SelfPlayConfig
from rollick.data.datasets.config import ActionsConfig, DataConfig
from rollick.envs.config import EnvConfig
from support.command import TESTS
from support.config_helpers import resolved, write
from support.doc_pages import PAGES

PAGE = (TESTS.parent / "docs/reference/configuration.md").read_text(encoding="utf-8")
DEFAULT = r"(required|`[^`]+`)"


def _defaults(section, prefix=""):
    found = {}
    for name, field in section.model_fields.items():
        kind = {"algo": PPOConfig, "env": EnvConfig}.get(prefix + name, field.annotation)
        if inspect.isclass(kind) and issubclass(kind, Section):
            found |= _defaults(kind, f"{prefix}{name}.")
        else:
            found[prefix + name] = "required" if field.is_required() else field.get_default(call_default_factory=True)
    return found


def _documented(pattern, page=PAGE):
    return {key: yaml_text.parse(text.strip("`"), key).value for key, text in re.findall(pattern, page, re.MULTILINE)}


def test_every_key_is_listed_with_its_default_and_no_other_key_is():
    documented = _documented(rf"^\| `([\w.]+)` \| {DEFAULT} \| [^|]+ \|$")
    optional = (
        _defaults(CodeConfig, "callbacks.")
        | _defaults(CodeConfig, "net.module.")
        | _defaults(CodeConfig, "net.preprocessor.")
        | _defaults(RNDConfig, "algo.rnd.")
    )
    # The novelty networks' encoders have the keys of net.encoder, and are listed by their id alone.
    short = {key.replace("encoder.id", "encoder"): value for key, value in optional.items()}
    assert documented == _defaults(rollick.Config) | {
        key: value for key, value in short.items() if "encoder." not in key
    }
    assert all(f"{key[-1]}`" in PAGE or f"`{'.'.join(key)}" in PAGE for key in keys_of(PPOConfig, ("algo",)))


def _in_column(name, page):
    documented, heads = {"algo.name": name}, []
    for line in PAGES[page].read_text(encoding="utf-8").splitlines():
        cells = [cell.strip(" `") for cell in line.strip("|").split("|")]
        heads = cells if cells[0] in ("Key", "") else heads
        if cells[0].startswith("algo.") and name in heads:
            value = yaml_text.parse(cells[heads.index(name)], cells[0]).value
            documented[cells[0]] = Linear(**value) if isinstance(value, dict) else value
    return documented


@pytest.mark.parametrize(("name", "kin"), [("impala", "ppo"), ("apex", "dqn")])
def test_an_asynchronous_algorithm_lists_the_keys_in_which_it_differs(name, kin):
    own, shared = (_defaults(find_algorithm(which).Config, "algo.") for which in (name, kin))
    assert _in_column(name, "asynchronous") == {key: value for key, value in own.items() if shared.get(key, 0) != value}


@pytest.mark.parametrize(
    ("name", "page"),
    [
        *((name, "off_policy") for name in ("dqn", "sac", "simba", "td3")),
        ("pqn", "pqn"),
        ("bc", "offline"),
        ("iql", "offline"),
    ],
)
def test_every_key_of_the_other_algorithms_is_listed_with_its_default(name, page):
    defaults = _defaults(find_algorithm(name).Config, "algo.")
    # For the reward keys, a page lists only the defaults that differ from PPO's.
    as_in_ppo = {key: value for key, value in _defaults(PPOConfig, "algo.").items() if key.startswith("algo.reward.")}
    assert as_in_ppo | _in_column(name, page) == as_in_ppo | defaults


def test_every_key_for_several_agents_is_listed_with_its_default():
    pages = "".join(PAGES[name].read_text(encoding="utf-8") for name in ("agents", "selfplay"))
    sections = {"policies.NAME.": PolicyConfig, "turns.": TurnsConfig, "selfplay.": SelfPlayConfig}
    expected = {key: value for prefix, kind in sections.items() for key, value in _defaults(kind, prefix).items()}
    assert _documented(rf"^\| `(\w+\.[\w.]+)` \| {DEFAULT} \| [^|]+ \|$", pages) == expected


def test_every_key_of_data_is_listed_with_its_default():
    page = (TESTS.parent / "docs/reference/datasets.md").read_text(encoding="utf-8")
    documented = _documented(rf"^\| `(data\.[\w.]+)` \| {DEFAULT} \| [^|]+ \|$", page)
    assert documented == _defaults(DataConfig, "data.") | _defaults(ActionsConfig, "data.actions.")


@pytest.mark.parametrize("kind", [Linear, Piecewise, Adaptive])
def test_every_key_of_a_schedule_is_listed_with_its_default(kind):
    defaults = _defaults(kind)
    assert _documented(rf"^\| `{defaults.pop('schedule')}` \| `(\w+)` \| {DEFAULT} \|") == defaults


def test_the_example_loads():
    assert resolved(write(re.search(r"```yaml\n(.*?)```", PAGE, re.DOTALL)[1])).algo.lr.steps == 500_000


FUNCTIONS = {name: own for name, own in COMMANDS.items() if name != "mapf"} | {
    f"mapf {name}": COMMANDS["mapf"][name].default_command for name in ("solve", "bench", "generate")
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_command_is_listed_with_its_flags(name):
    page = (TESTS.parent / "docs/reference/commands.md").read_text(encoding="utf-8")
    parameters = inspect.signature(FUNCTIONS[name]).parameters.values()
    flags = [parameter.name.replace("_", "-") for parameter in parameters if parameter.kind == parameter.KEYWORD_ONLY]
    assert re.findall(r"--([\w-]+)", re.search(f"^rollick {name} .*", page, re.MULTILINE)[0]) == flags
