"""The rule on named code, for networks, novelty encoders and wrappers."""

import pytest

import rollick
from support.command import call_json
from support.run_networks import forget_imports, was_imported, write_code
from support.run_tools import assert_same_results, bits, manifest, resume, sign, train

pytestmark = pytest.mark.learning

PLACES = {
    "net.encoder": ("{}:Encoder", {"load", "eval", "resume"}),
    "net.module": ("{}:Whole", {"load", "eval", "resume"}),
    "algo.rnd.target.encoder": ("{}:Encoder", {"resume"}),
    "algo.rnd.predictor.encoder": ("{}:Encoder", {"resume"}),
    "env.wrappers": ("{}:Wrapper", {"eval", "resume"}),
}
WAYS = {
    "load": rollick.load,
    "eval": lambda run, settings=None, **options: rollick.evaluate(run, settings, episodes=1, **options),
    "resume": lambda run, settings=None, **options: resume(run, 1, settings, **options),
}


@pytest.fixture
def become_a_stranger(tmp_path, monkeypatch):
    def become():
        monkeypatch.setenv("ROLLICK_STATE_DIR", str(tmp_path / "another user"))
        forget_imports()

    return become


@pytest.mark.parametrize("key", PLACES)
def test_a_strangers_code_is_imported_only_where_needed_and_only_when_trusted_or_named(key, become_a_stranger):
    name, needed_by = PLACES[key]
    settings = {key: name.format(write_code())}
    run = train(1, settings)
    for reopen in WAYS.values():
        reopen(run)  # its maker may
    for way, reopen in WAYS.items():
        become_a_stranger()
        if way in needed_by:
            with pytest.raises(rollick.InputError, match=f"{key}: .*\n.*trust-code"):
                reopen(run)
            assert not was_imported()
            for options in ({"trust_code": True}, {}):
                forget_imports()
                reopen(run, None if options else settings, **options)
                assert was_imported()
        else:
            reopen(run)
            assert not was_imported()


@pytest.mark.parametrize("key", ["net.encoder", "net.module", "algo.rnd.target.encoder"])
def test_init_from_imports_only_what_the_new_run_names(key, become_a_stranger):
    name = PLACES[key][0]
    source = train(1, {key: name.format(write_code())})
    become_a_stranger()
    mine = write_code("mine/copy.py")
    run = train(0, {key: name.format(mine), "init_from": source.path})
    assert bits(run) == bits(rollick.load(source, {key: name.format(mine)} if "net." in key else None))
    assert not (mine.parents[1] / "own.imported").exists()


@pytest.mark.parametrize(
    "edit",
    [
        lambda file: {"encoder": {"id": f"{file}:Encoder"}},
        lambda file: {"encoder": f"{file}:Encoder"},
        lambda file: {"encoders": {"any": f"{file}:Encoder"}},
        lambda file: {"module": f"{file}:Whole"},
    ],
)
def test_code_that_was_edited_into_a_manifest_is_not_imported(edit):
    run = train(1)
    content = manifest(run.checkpoint)
    content["policies"]["default"]["description"]["net"] |= edit(write_code())
    sign(run.checkpoint, content)
    for way in ("load", "eval"):
        with pytest.raises(rollick.InputError, match="trust-code"):
            WAYS[way](run)
    with pytest.raises(rollick.InputError, match="differs from this run's"):
        train(1, {"init_from": run.path})
    assert resume(run, 2).metrics["iteration"] == 2  # which builds from the config
    assert not was_imported()


def test_a_network_whose_file_has_moved_is_named_again_and_keeps_its_arguments():
    file, width = write_code(), {"net.encoder.kwargs.width": 3}
    run = train(1, {"net.encoder": f"{file}:Encoder", **width})
    expected = rollick.evaluate(run, episodes=2).returns
    file.rename("moved.py")
    with pytest.raises(rollick.InputError, match="there is no file"):
        rollick.load(run)
    moved = {"net.encoder": "moved.py:Encoder"}
    assert rollick.evaluate(run, moved, episodes=2).returns == expected
    assert call_json("eval", run.path, "net.encoder=moved.py:Encoder", "--episodes", 2)["returns"] == expected
    assert_same_results(resume(run, 3, moved), train(3, moved | width))


@pytest.mark.parametrize("way", WAYS)
def test_other_code_is_blamed_for_weights_that_do_not_fit_it(way):
    run = train(1, {"net.encoder": f"{write_code()}:Encoder"})
    with pytest.raises(rollick.InputError, match=r"do not fit what .*own.py:Narrow now builds"):
        WAYS[way](run, {"net.encoder": "own.py:Narrow"})


@pytest.mark.parametrize("way", ["load", "eval"])
@pytest.mark.parametrize("change", [{"net.hidden": [9]}, {"net.encoder": "own.py:Encoder"}, {"algo.lr": 0}], ids=str)
def test_overrides_do_not_change_a_stored_network(way, change):
    write_code()
    with pytest.raises(rollick.InputError, match="cannot be set for a stored policy"):
        WAYS[way](train(1), change)
    assert not was_imported()
