import gymnasium


def make_ant():
    return gymnasium.make("Pendulum-v1")
