import sys

from torch import nn

import rollick
from tasks.toys import Catch


class Extractor(nn.Module):
    def __init__(self, space, features=64):
        super().__init__()
        convolution = nn.Conv2d(space.shape[-1], 16, 6, 6)
        self.layers = nn.Sequential(convolution, nn.ReLU(), nn.Flatten(), nn.Linear(576, features), nn.ReLU())

    def forward(self, image):
        return self.layers(image.permute(0, 3, 1, 2))


rollick.extend.register_network("extractor", Extractor)
settings = {"env.count": 8, "net.encoder": "extractor", "stop.steps": 40_000, "seed": int(sys.argv[1])}
run = rollick.train(Catch, settings | {"track.wandb": {"project": "catch", "mode": "offline"}})
print(rollick.evaluate(run, episodes=200).reward_mean)
