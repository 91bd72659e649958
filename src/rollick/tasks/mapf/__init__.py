"""Multi-agent path-finding, with a learned order of planning. See docs/guides/mapf.md."""
