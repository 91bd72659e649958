import sys

import rollick
from tasks.plants import Boiler

settings = {"env.count": 8, "stop.steps": 100_000, "eval.every_steps": 20_000, "seed": int(sys.argv[1])}
rollick.train(Boiler, settings, out="boiler")
print(rollick.evaluate("boiler@best", episodes=200).reward_mean)
