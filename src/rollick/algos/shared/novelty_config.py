from rollick.algos.rnd import RNDConfig

NoveltyConfig = RNDConfig
