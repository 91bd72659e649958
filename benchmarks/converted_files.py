"""Counts how other tools' files convert: python benchmarks/converted_files.py FOLDER [--list]

FOLDER has the subfolders rl_games, rllib and zoo. A Zoo file counts as converted if nine in ten of its entries do.
"""

import argparse
import collections
import re
from pathlib import Path

import rollick
from rollick.base import yaml_text

OUTCOMES = EXACT, APPROXIMATE, REFUSED, OTHER = "exact", "approximated", "refused", "other algorithm"
_ENVS_FOR_FAMILIES = {"atari": "PongNoFrameskip-v4", "default": "my_env.py:MyEnv"}


def cases(folder):
    """Each file with the overrides that it needs: a Zoo file once for each entry."""
    for path in sorted(path for path in folder.glob("*/**/*") if path.suffix in (".yaml", ".yml", ".json")):
        tool = path.relative_to(folder).parts[0]
        if tool == "zoo":
            entries = yaml_text.parse(yaml_text.read_text(path), path.name, foreign=True).value
            yield from ((tool, path, {"env": _ENVS_FOR_FAMILIES.get(name, name)}) for name in entries)
        elif path.name == "params.json":  # only its folder's name says which algorithm made it
            yield tool, path, {"algo": re.search("a2c|apex|appo|impala|dqn|ppo|sac", path.parent.name)[0]}
        elif tool in ("rl_games", "rllib"):
            yield tool, path, {}


def outcome(path, overrides):
    """One of OUTCOMES, and the Conversion or else the refusal."""
    try:
        result = rollick.convert(path, overrides)
    except rollick.InputError as error:
        is_other = re.search("does not have the algorithm|offline algorithms|does not fit this tool", str(error))
        return OTHER if is_other and "--lenient" not in str(error) else REFUSED, str(error)
    return APPROXIMATE if result.approximated else EXACT, result


def of_a_file(outcomes):
    if OTHER in outcomes:
        return OTHER
    if outcomes.count(REFUSED) > len(outcomes) / 10:
        return REFUSED
    return EXACT if set(outcomes) == {EXACT} else APPROXIMATE


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--list", action="store_true", help="print every refusal")
    arguments = parser.parse_args()
    files, needy = collections.defaultdict(list), set()
    for tool, path, overrides in cases(arguments.folder):
        found, result = outcome(path, overrides)
        files[tool, path].append(found)
        if found in (EXACT, APPROXIMATE) and any(note.startswith("needs") for note in result.notes):
            needy.add((tool, path))
        if found == REFUSED and arguments.list:
            print(
                result.replace(f"{arguments.folder}/", "").removesuffix(
                    "\nTo go on without what is refused, add --lenient."
                )
            )
    rows = collections.defaultdict(collections.Counter)
    for (tool, path), found in files.items():
        for row in (f"{tool} files", "all files"):
            rows[row].update([of_a_file(found)] + ["needs"] * ((tool, path) in needy and of_a_file(found) != REFUSED))
        rows["zoo entries"].update(found if tool == "zoo" else [])
    print(f"{'':16}{''.join(f'{name:>17}' for name in (*OUTCOMES, 'converted', 'need an env'))}")
    for row, counts in sorted(rows.items(), key=lambda item: item[0] == "all files"):
        converted = counts[EXACT] + counts[APPROXIMATE]
        needs = counts["needs"] if "files" in row else ""
        share = converted / max(converted + counts[REFUSED], 1)
        print(f"{row:16}{''.join(f'{counts[name]:17}' for name in OUTCOMES)}{share:17.1%}{needs:>17}")


if __name__ == "__main__":
    main()
