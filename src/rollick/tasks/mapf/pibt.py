"""Plans one time step of all agents by PIBT (Okumura et al., 2022), with the swap rule of Okumura (2023).

Agents choose their next cells in order of priority. One that wants an occupied cell makes the occupant move first.
"""

from typing import NamedTuple

import numpy as np

from rollick.extend import inner_kernel, uniform
from rollick.tasks.mapf.instance import NONE, WAIT, Integers, Problem, Sides, Stream, distance_change, is_nearer

_AGENT, _TRIED, _FOLLOWER = range(3)


class Step(NamedTuple):
    neighbours: Integers
    nearer: Sides
    goals: Integers
    cells: Integers  # [agent]: where it is
    next_cells: Integers  # [agent], or NONE
    occupants: Integers  # [cell], or NONE
    next_occupants: Integers
    pushes: Integers  # [depth, field]: the agents that wait for the next one to make room
    choices: Integers  # [depth, rank]: their cells, best first
    stream: Stream

    @classmethod
    def of(cls, problem: Problem, stream: Stream) -> "Step":
        cells, next_cells = np.full((2, problem.agents), NONE, np.int32)
        occupants, next_occupants = np.full((2, problem.cells), NONE, np.int32)
        pushes = np.empty((problem.agents, 3), np.int32)
        choices = np.empty((problem.agents, 5), np.int32)
        arrays = cells, next_cells, occupants, next_occupants, pushes, choices
        return cls(problem.graph.neighbours, problem.nearer, problem.goals, *arrays, stream)


@inner_kernel
def begin(step: Step, cells: Integers) -> None:
    """Puts the agents on these cells, with no moves chosen."""
    for agent in range(len(cells)):
        if step.cells[agent] != NONE:
            step.occupants[step.cells[agent]] = NONE
        if step.next_cells[agent] != NONE:
            step.next_occupants[step.next_cells[agent]] = NONE
    for agent in range(len(cells)):
        step.cells[agent] = cells[agent]
        step.occupants[cells[agent]] = agent
        step.next_cells[agent] = NONE


@inner_kernel
def target_of(step: Step, agent: int, move: int) -> int:
    return int(step.cells[agent] if move == WAIT else step.neighbours[step.cells[agent], move])


@inner_kernel
def claim(step: Step, agent: int, cell: int) -> bool:
    """Makes it the agent's next cell, unless that is a wall or collides with a move that has been chosen."""
    if cell == NONE or step.next_occupants[cell] != NONE:
        return False
    occupant = step.occupants[cell]
    if occupant != NONE and step.next_cells[occupant] == step.cells[agent]:
        return False
    step.next_cells[agent] = cell
    step.next_occupants[cell] = agent
    return True


@inner_kernel
def move(step: Step, agent: int) -> bool:
    """Chooses the next cell of the agent and of those that it pushes. False if it has none."""
    pushes, choices = step.pushes, step.choices
    depth = 0
    _consider(step, depth, agent)
    while depth >= 0:
        agent, tried = pushes[depth, _AGENT], pushes[depth, _TRIED]
        if tried == choices.shape[1]:  # it stays, and its pusher must choose again
            step.next_cells[agent] = step.cells[agent]
            step.next_occupants[step.cells[agent]] = agent
            depth -= 1
            continue
        pushes[depth, _TRIED] += 1
        if claim(step, agent, choices[depth, tried]):
            occupant = step.occupants[choices[depth, tried]]
            if occupant == NONE or step.next_cells[occupant] != NONE:
                break
            depth += 1
            _consider(step, depth, occupant)
    for level in range(depth, -1, -1):
        follower = pushes[level, _FOLLOWER]
        if follower != NONE and pushes[level, _TRIED] == 1 and step.next_cells[follower] == NONE:
            claim(step, follower, step.cells[pushes[level, _AGENT]])
    return depth >= 0


@inner_kernel
def _consider(step: Step, depth: int, agent: int) -> None:
    """Ranks the agent's cells. If it must let another agent by, it backs away and that one follows."""
    choices = step.choices[depth]
    count = 0
    for option in range(5):
        choices[option] = NONE
        if target_of(step, agent, option) != NONE:
            choices[count] = 8 * _cost(step, agent, option) + option
            for place in range(count, 0, -1):
                if choices[place] < choices[place - 1]:
                    choices[place], choices[place - 1] = choices[place - 1], choices[place]
            count += 1
    for place in range(count):
        choices[place] = target_of(step, agent, choices[place] & 7)
    follower = _agent_to_let_by(step, agent, choices[0])
    if follower != NONE:
        for place in range(count // 2):
            choices[place], choices[count - 1 - place] = choices[count - 1 - place], choices[place]
    step.pushes[depth, _AGENT] = agent
    step.pushes[depth, _TRIED] = 0
    step.pushes[depth, _FOLLOWER] = follower


@inner_kernel
def _cost(step: Step, agent: int, option: int) -> int:
    """The change of distance counts first, then how many neighbours would find the agent in their way, then chance."""
    cell = step.cells[agent]
    change = 1 + distance_change(step.nearer, agent, cell, option)
    hindered = 0
    for side in range(4):
        other = step.neighbours[cell, side]
        if side != option and other != NONE and step.occupants[other] != NONE:
            hindered += is_nearer(step.nearer, step.occupants[other], cell, option)
    return (4 * change + hindered) * 1024 + int(1024 * uniform(step.stream))


@inner_kernel
def _agent_to_let_by(step: Step, agent: int, wanted: int) -> int:
    """One that it would meet head-on in a corridor, or that would push it into one; or NONE."""
    cell = step.cells[agent]
    if wanted == cell:
        return NONE
    found = NONE
    ahead = step.occupants[wanted]
    if ahead != NONE and step.next_cells[ahead] == NONE and _must_swap(step, agent, ahead, cell, wanted):
        found = ahead
    for side in range(4):
        other = step.neighbours[cell, side]
        behind = NONE if other == NONE or other == wanted else step.occupants[other]  # noqa: SIM109 (compiles faster)
        if found == NONE and behind != NONE and _must_swap(step, behind, agent, cell, wanted):
            found = behind
    return found if found != NONE and _leads_to_junction(step, wanted, cell) else NONE


@inner_kernel
def _must_swap(step: Step, pusher: int, pushed: int, back: int, front: int) -> bool:
    """Whether, pushed from `back` to `front` and on, an agent finds no side to step to and then wants to return."""
    while _wants(step, pusher, back, front):
        ways, onward = _ways_on(step, back, front)
        if ways > 1:
            return False
        if not ways:
            return _wants(step, pushed, front, back)
        back, front = front, onward
    return back == step.goals[pusher] and _wants(step, pushed, front, back)


@inner_kernel
def _leads_to_junction(step: Step, back: int, front: int) -> bool:
    first = back
    while front != first:
        ways, onward = _ways_on(step, back, front)
        if ways != 1:
            return ways > 1
        back, front = front, onward
    return False


@inner_kernel
def _wants(step: Step, agent: int, cell: int, neighbour: int) -> bool:
    side = 0
    while step.neighbours[cell, side] != neighbour:
        side += 1
    return is_nearer(step.nearer, agent, cell, side) == 1


@inner_kernel
def _ways_on(step: Step, back: int, front: int) -> tuple[int, int]:
    """How many there are, and one of them. A dead end in which an agent has arrived is none."""
    ways, onward = 0, NONE
    for cell in step.neighbours[front]:
        if cell == NONE or cell == back:  # noqa: SIM109 (compiles faster)
            continue
        exits = 0
        for other in step.neighbours[cell]:
            exits += other != NONE
        occupant = step.occupants[cell]
        if exits > 1 or occupant == NONE or step.goals[occupant] != cell:
            ways += 1
            onward = cell
    return ways, onward
