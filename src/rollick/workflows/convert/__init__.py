"""Turns the configs of rl_games, RLlib and the RL Zoo into Rollick's."""
