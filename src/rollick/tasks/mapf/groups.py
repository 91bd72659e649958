"""Chooses the agents that are replanned together to shorten a solution."""

from rollick.extend import inner_kernel, uniform
from rollick.tasks.mapf.instance import NONE, Integers, Stream, distance_change
from rollick.tasks.mapf.reservations import ReservationTable, occupant

_SMALLEST_GROUP, LARGEST_GROUP = 2, 6
_WALKS = 10
_NEARER_WEIGHT = 4.0
"""How much likelier a walk steps towards the goal than elsewhere."""


@inner_kernel
def choose_group(table: ReservationTable, members: Integers, stream: Stream) -> int:
    """Writes a delayed agent and some that are in its way, or in theirs, in random order. Returns how many."""
    size = _SMALLEST_GROUP + below(LARGEST_GROUP - _SMALLEST_GROUP + 1, stream)
    members[0] = _delayed_agent(table, stream)
    count = 1
    for _ in range(_WALKS):
        if count < size:
            count = _add_agents_in_the_way(table, members[below(count, stream)], members[:size], count, stream)
    for last in range(count - 1, 0, -1):
        other = below(last + 1, stream)
        members[last], members[other] = members[other], members[last]
    return count


@inner_kernel
def below(count: int, stream: Stream) -> int:
    return int(uniform(stream) * count)


@inner_kernel
def _delayed_agent(table: ReservationTable, stream: Stream) -> int:
    """Drawn in proportion to its delay."""
    total = 0
    for agent in range(len(table.paths)):
        total += table.lengths[agent] - table.shortest[agent]
    left = below(total, stream)
    for agent in range(len(table.paths)):
        left -= table.lengths[agent] - table.shortest[agent]
        if left < 0:
            return agent
    return 0


@inner_kernel
def _add_agents_in_the_way(table: ReservationTable, agent: int, members: Integers, count: int, stream: Stream) -> int:
    """Leaves its path at a random time, and adds whom it meets on a random way that would arrive sooner."""
    length = table.lengths[agent]
    cell, distance = table.paths[agent, 0], table.shortest[agent]
    leaves_at = below(length, stream)
    for time in range(length):
        target, target_distance = NONE, 0
        weights = 0.0
        for side in range(5):
            other = table.neighbours[cell, side] if side < 4 else cell
            left = distance + distance_change(table.nearer, agent, cell, side)
            if time < leaves_at:
                if other == table.paths[agent, time + 1]:
                    target, target_distance = other, left
            elif other != NONE and time + 1 + left < length:
                weight = _NEARER_WEIGHT if left < distance or left == 0 else 1.0
                weights += weight
                if uniform(stream) * weights < weight:
                    target, target_distance = other, left
        if target == NONE or count == len(members):
            break
        if time >= leaves_at:
            count = _add(members, count, occupant(table, target, time + 1))
            oncoming = occupant(table, target, time)
            if oncoming != NONE and table.paths[oncoming, time + 1] == cell:
                count = _add(members, count, oncoming)
        cell, distance = target, target_distance
    return count


@inner_kernel
def _add(members: Integers, count: int, agent: int) -> int:
    if agent == NONE or count == len(members):
        return count
    for index in range(count):
        if members[index] == agent:
            return count
    members[count] = agent
    return count + 1
