"""Fuzzes one of Rollick's readers with atheris: python fuzz/run.py TARGET --seconds N."""

import argparse
import gc
import hashlib
import importlib
import os
import random
import resource
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections import deque
from pathlib import Path
from types import FunctionType

import mutations
import targets

SLOW_SECONDS = 3
STUCK_SECONDS = 40
MOST_MEMORY_BYTES = 4 * 2**30
MOST_INPUT_BYTES = 2**18


class Stuck(BaseException):
    """No handler of the reader's may take it."""


class Session:
    """Goes on after a finding, and keeps one input for each place that fails."""

    def __init__(self, name, seconds, findings):
        self.name = name
        self.seconds = seconds
        self.findings = findings
        self.places = set()
        self.executions = 0
        self.accepted = 0
        self.whole = deque(maxlen=200)
        """The latest inputs that were accepted."""

    def _time(self, files):
        started = time.process_time()
        signal.setitimer(signal.ITIMER_PROF, STUCK_SECONDS)
        try:
            if targets.execute(self.name, files):
                self.accepted += 1
                self.whole.append(files)
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
        return time.process_time() - started

    def try_input(self, data):
        if not (files := mutations.unzipped(data)):
            return
        self.executions += 1
        try:
            # The first time may have gone into an import, or into compiling a kernel.
            if self._time(files) > SLOW_SECONDS and self._time(files) > SLOW_SECONDS:
                raise TimeoutError(f"it takes more than {SLOW_SECONDS} s")
        except (Exception, Stuck, targets.Forbidden) as error:
            self._report(error, data)

    def _report(self, error, data):
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if Path(frame.filename).is_relative_to(targets.PACKAGE)] or frames
        if (place := (type(error), own[-1].filename, own[-1].lineno)) not in self.places:
            self.places.add(place)
            path = self.findings / f"{self.name}-{hashlib.sha256(data).hexdigest()[:8]}.zip"
            path.write_bytes(data)
            shown = "".join(traceback.format_list(own[-3:]) + traceback.format_exception_only(error))
            print(f"FOUND {path}\n{shown[:2000]}", flush=True)

    def summarise(self):
        print(f"{self.name}: {self.executions:,} executions, {self.accepted:,} accepted, {len(self.places)} findings")
        return int(bool(self.places))


def instrument(atheris, patterns):
    """Function by function, since atheris would take the whole package, and Numba cannot compile what it adds."""
    paths = {path for pattern in patterns for path in targets.PACKAGE.glob(pattern)}
    paths = {path for path in paths if "rollick.kernels" not in path.read_text(encoding="utf-8")}
    for path in paths:
        importlib.import_module(".".join(path.relative_to(targets.PACKAGE.parent).with_suffix("").parts))
    names = set(map(str, paths))
    for function in gc.get_objects():
        if type(function) is FunctionType and function.__code__.co_filename in names:
            atheris.instrument_func(function)


def fuzz(session, seeds, seed, scratch):
    import atheris

    target = targets.TARGETS[session.name]
    corpus = scratch / "corpus"
    corpus.mkdir()
    for number, files in enumerate(seeds):
        (corpus / str(number)).write_bytes(mutations.zipped(files))
    instrument(atheris, target.sources)
    # `Fuzz` puts the real function in the place of `Mutate`.
    mutator = mutations.Mutator(seeds, target.words(), lambda *arguments: atheris.Mutate(*arguments))
    deadline = time.monotonic() + session.seconds

    def try_input(data):
        session.try_input(data)
        if time.monotonic() > deadline:  # libFuzzer never returns, and would skip Python's clean-up
            status = session.summarise()
            sys.stdout.flush()
            shutil.rmtree(scratch)
            os._exit(status)

    def mutate(data, most_bytes, seed):
        # Most of libFuzzer's corpus is refused early, and a second fault would hide behind the first.
        draws = random.Random(seed)
        files = draws.choice(
            [mutations.unzipped(data) or seeds[0], *map(draws.choice, (seeds, session.whole or seeds))]
        )
        changed = mutations.zipped(mutator.mutate(files, draws))
        return changed if len(changed) <= most_bytes else data

    options = [
        f"-max_len={MOST_INPUT_BYTES}",
        f"-seed={seed}",
        "-verbosity=0",
        "-rss_limit_mb=0",
        "-report_slow_units=99",
        f"-artifact_prefix={session.findings}/{session.name}-",
    ]
    atheris.Setup([sys.argv[0], *options, str(corpus)], try_input, custom_mutator=mutate)
    atheris.Fuzz()


def _give_up(*_):
    raise Stuck(f"it has taken {STUCK_SECONDS} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=targets.TARGETS)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0, help="0 draws one")
    parser.add_argument("--corpus", type=Path, help="a folder with more files for config, foreign or mapf")
    parser.add_argument("--replay", type=Path, nargs="+", help="runs these findings again, in place of fuzzing")
    options = parser.parse_args()
    session = Session(options.target, options.seconds, Path(__file__).absolute().parent / "findings")
    session.findings.mkdir(exist_ok=True)
    replayed = [path.read_bytes() for path in options.replay or ()]
    more = targets.seeds_in(options.corpus, options.target) if options.corpus else []
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_MEMORY_BYTES, MOST_MEMORY_BYTES))
    signal.signal(signal.SIGPROF, _give_up)
    with tempfile.TemporaryDirectory() as scratch, targets.confined(Path(scratch)):
        if not replayed:
            seeds = targets.TARGETS[options.target].seeds()
            for files in seeds:  # imports and kernels are loaded before the clock starts
                targets.execute(options.target, files)
            fuzz(session, seeds + more, options.seed, Path(scratch))
        for data in replayed:
            session.try_input(data)
    sys.exit(session.summarise())


if __name__ == "__main__":
    main()
