"""A callback that reports how the cab spent each month. apex.yaml uses it."""

import rollick


class MonthMetrics(rollick.Callback):
    """`log` averages over an iteration, and `track.mlflow` sends the result from another process.

    So training never waits for the server, as it would for each call of `mlflow.log_metric` here.
    """

    def on_episode_end(self, episode):
        month = episode.info
        if not month:  # an episode that ended just before an interruption
            return
        self.log("month/profit", episode.reward)
        self.log("month/profit_per_hour", episode.reward / month["hours"])
        self.log("month/rides", month["rides"])
        for use in ("paid", "pickup", "waiting"):
            self.log(f"month/{use}_share", month[f"{use}_hours"] / month["hours"])
