"""rollick serve-learner"""


def serve_learner() -> None:
    raise NotImplementedError
