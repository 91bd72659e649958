"""Installs each peer into a virtual environment of its own, under benchmarks/.peers."""

import subprocess
import sys
from pathlib import Path

_HERE = Path(__file__).parent
_SB3_EXTRAS = ["sb3-contrib==2.9.2", "minatar==1.0.15"]
REQUIREMENTS = {
    "sb3": ["stable-baselines3==2.9.2", "gymnasium[mujoco]", "ale-py", "opencv-python-headless", *_SB3_EXTRAS],
    "sbx": ["sbx-rl==0.28.0", "gymnasium[mujoco]"],
    "rllib": ["ray[rllib]==2.61.0", "torch", "pettingzoo", "pygame-ce"],
    "rl_games": ["rl-games==1.6.5", "envpool", "gymnasium[mujoco]"],
    "sample_factory": ["sample-factory==2.1.1"],
    "rsl_rl": ["rsl-rl-lib==5.5.1", "gymnasium"],
    "rejax": ["rejax==0.1.3", "gymnax==0.0.9"],
}


def python_for(peer: str | None) -> str:
    """The interpreter that has `peer`, or this one for Rollick itself."""
    if peer is None:
        return sys.executable
    folder = _HERE / ".peers" / peer
    python, done, wanted = folder / "bin" / "python", folder / "installed", " ".join(REQUIREMENTS[peer])
    if not done.exists() or done.read_text() != wanted:
        print(f"Installing {wanted}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        constraints = _HERE.parent / "constraints.txt"
        subprocess.run([python, "-m", "pip", "install", "-q", "-c", constraints, *REQUIREMENTS[peer]], check=True)
        done.write_text(wanted)
    return str(python)
