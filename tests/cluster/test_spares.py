"""How a run's workers take up room that a cluster gains. The cluster here is a list of slots, filled in order."""

import pytest

from rollick.base.errors import RollickWarning
from rollick.base.version import __version__
from rollick.placement.config import WorkersConfig
from rollick.placement.driver.worker_manager import WorkerManager
from rollick.placement.ipc import relay
from rollick.placement.ipc.transport import Link, Message, Transport


class Queued(Link):
    def __init__(self, queue):
        self._queue, self.is_dead = queue, False
        queue.append(self)

    def send(self, request):
        pass

    def end(self):
        self._queue.remove(self)


class Slots(Transport):
    """`claimed` is the room that it reports, which includes a dead node's until that is missed."""

    def __init__(self, slots):
        self.slots = self.claimed = slots
        self.queue, self.notices = [], relay.Notices()

    def launch(self, index):
        return Queued(self.queue)

    def receive(self, links, seconds):
        running = [link for link in self.queue[: self.slots] if link in links]
        return {link: Message("death", "died") if link.is_dead else Message("reply", __version__) for link in running}

    def room(self):
        return self.claimed

    def close(self):
        self.notices.close()


@pytest.fixture
def crew_and_pool(monkeypatch):
    monkeypatch.setattr("rollick.placement.driver.worker_manager._COUNTING_ROOM_SECONDS", -1.0)
    crew = WorkerManager(pool := Slots(2), WorkersConfig(wait_seconds=3600))
    crew.start_workers(2)
    crew.take_over = lambda hand: crew.ask_to_take_over(hand, envs=1)
    yield crew, pool
    pool.close()


def test_a_spare_for_room_that_has_gone_is_not_waited_for(crew_and_pool):
    crew, pool = crew_and_pool
    pool.slots, pool.claimed = 3, 4
    crew.start_spares(8)
    crew.replies()
    assert not crew.has_spares
    pool.claimed = 3
    assert crew.has_spares
    crew.promote_spares()
    assert len(crew.ready) == 3


def test_a_waiting_spare_does_not_take_the_room_of_a_replacement(crew_and_pool):
    crew, pool = crew_and_pool
    pool.claimed = 3
    crew.start_spares(8)
    crew.hands[1].link.is_dead = True
    crew.ask(crew.hands[1], "collect")
    with pytest.warns(RollickWarning, match="Worker 1 died"):
        crew.replies()
    crew.replies(), crew.replies()
    assert len(crew.ready) == 2


def test_a_replacement_that_never_ran_is_no_new_loss_but_that_has_a_bound(crew_and_pool):
    crew, pool = crew_and_pool
    crew.ask(crew.hands[1], "collect")
    losses = []
    with pytest.warns(RollickWarning):
        for _ in range(6):
            pool.queue[-1].is_dead = True
            crew.replies()
            losses.append(crew.restarts[1])
    assert losses == [1, 1, 1, 1, 2, 2]
