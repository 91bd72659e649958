import sys

import rollick
from tasks.toys import Sorting


class MoreCards(rollick.Callback):
    def on_iteration(self, metrics):
        cards = self.trainer.get_attr("cards")[0]
        self.log("cards", cards)
        if metrics["success_rate"] > 0.8 and cards < 6:
            self.trainer.set_attr("cards", cards + 1)


settings = {"env.count": 8, "env.kwargs.cards": 2, "stop.steps": 100_000, "seed": int(sys.argv[1])}
run = rollick.train(Sorting, settings, callbacks=[MoreCards()])
print(rollick.evaluate(run, {"env.kwargs.cards": 6}, episodes=200).reward_mean)
