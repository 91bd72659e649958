"""How a run's workers take up room that a cluster gains. The cluster here is a list of slots, filled in order."""

import pytest

from rollick.base.errors import RollickWarning
from rollick.base.version import __version__
from rollick.placement.config import WorkersConfig
from rollick.placement.driver.worker_manager import WorkerManager
from rollick.placement.ipc import forwarding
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
    """`claimed` is the capacity that it reports, which includes a dead node's until Ray notices."""

    def __init__(self, slots):
        self.slots = self.claimed = slots
        self.queue, self.notices = [], forwarding.Notices()

    def launch(self, index):
        return Queued(self.queue)

    def receive(self, links, seconds):
        running = [link for link in self.queue[: self.slots] if link in links]
        return {link: Message("death", "died") if link.is_dead else Message("reply", __version__) for link in running}

    def capacity(self):
        return self.claimed

    def close(self):
        self.notices.close()


@pytest.fixture
def manager_and_transport(monkeypatch):
    monkeypatch.setattr("rollick.placement.driver.worker_manager._CAPACITY_CACHE_SECONDS", -1.0)
    transport = Slots(2)
    manager = WorkerManager(transport, WorkersConfig(wait_seconds=3600))
    manager.start_workers(2)
    manager.take_over = lambda worker: manager.send(worker, "take_over")
    yield manager, transport
    transport.close()


def test_a_spare_for_room_that_has_gone_is_not_waited_for(manager_and_transport):
    manager, transport = manager_and_transport
    transport.slots, transport.claimed = 3, 4
    manager.start_spares(8)
    manager.poll()
    assert not manager.has_spares
    transport.claimed = 3
    assert manager.has_spares
    manager.promote_spares()
    assert len(manager.ready) == 3


def test_a_waiting_spare_does_not_take_the_room_of_a_replacement(manager_and_transport):
    manager, transport = manager_and_transport
    transport.claimed = 3
    manager.start_spares(8)
    manager.workers[1].link.is_dead = True
    manager.send(manager.workers[1], "collect")
    with pytest.warns(RollickWarning, match="Worker 1 died"):
        manager.poll()
    manager.poll(), manager.poll()
    assert len(manager.ready) == 2


def test_a_replacement_that_never_ran_is_no_new_loss_but_that_has_a_bound(manager_and_transport):
    manager, transport = manager_and_transport
    manager.send(manager.workers[1], "collect")
    losses = []
    with pytest.warns(RollickWarning):
        for _ in range(6):
            transport.queue[-1].is_dead = True
            manager.poll()
            losses.append(manager.restarts[1])
    assert losses == [1, 1, 1, 1, 2, 2]
