"""Traffic control on the SUMO simulator: a ring road and a merge. See docs/guides/traffic.md."""
