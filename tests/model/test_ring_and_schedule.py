"""Drives the pool, its rings and the schedule through arbitrary histories, without processes."""

import collections

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from shmloader._engine.schedule import Schedule, Ticket
from shmloader._memory.pool import Pool
from shmloader._memory.ring import Slot, State

MB = 1 << 20


class Memory:
    """The model's view of a mapping: who holds it, and which task's batch is in it."""

    leases, exposed, content = 0, False, None

    def discard(self):
        if not self.leases and not self.exposed:
            self.content = "discarded"


class Loading(RuleBasedStateMachine):
    @initialize(
        workers=st.integers(1, 3),
        prefetch=st.integers(1, 3),
        in_order=st.booleans(),
        budget=st.sampled_from([6, 12, 40, 1000]),
    )
    def start(self, workers, prefetch, in_order, budget):
        self.pool = Pool(budget * MB, strict=True)
        self.shape = workers, prefetch, in_order
        self.views = []  # of the user: memory, and the task that it should show
        self.childs_views = []
        self.created = []
        self.hire()

    def hire(self):
        workers, prefetch, in_order = self.shape
        self.schedule = Schedule(workers, prefetch, in_order=in_order)
        self.rings = [self.pool.take_ring() for _ in range(workers)]
        self.mapped = [set(ring.hand_over(inherit=True)) for ring in self.rings]
        self.fork()
        self.queue, self.sent = collections.deque(), [collections.deque() for _ in self.rings]
        self.drawn, self.delivered = 0, []
        self.refill()

    def refill(self):
        while self.schedule.has_room():
            ticket = Ticket(self.drawn, None, None)
            ticket.number = next(self.pool.numbers)
            self.drawn += 1
            self.schedule.add(ticket)
            self.queue.append(ticket)
        while self.queue:
            ticket, urgent = self.queue[0], not any(self.sent)
            grant = self.pool.admit(
                self.rings[ticket.worker], self.schedule.capacity, urgent=urgent
            )
            if grant is None:
                break
            if grant.slot:
                assert grant.slot.id in self.mapped[ticket.worker]
                grant.slot.memory.content = "scribbled"  # the worker may write from now on
            ticket.grant = grant
            self.sent[ticket.worker].append(self.queue.popleft())

    @rule(worker=st.integers(0, 2), size=st.sampled_from([0, MB // 8, 2 * MB, 2 * MB, 5 * MB]))
    def reply(self, worker, size):
        worker %= len(self.rings)
        if not self.sent[worker]:
            return
        ticket, ring = self.sent[worker].popleft(), self.rings[worker]
        grant, created = ticket.grant, None
        fits = grant.slot and size <= grant.slot.size
        if size and not fits and size <= grant.allowance:
            created = Slot(ticket.number, size, Memory(), "model")
            self.created.append(created)
            self.mapped[worker].add(created.id)
        if size and (fits or created):
            ticket.slot = self.pool.receive(ring, grant, created, size)
            ticket.slot.memory.content = ticket.number
        else:
            self.pool.cancel(ring, grant)
        self.pool.observe(size)
        ticket.reply = ("size", size)
        self.refill()

    @rule(views=st.integers(0, 2))
    def deliver(self, views):
        ticket = self.schedule.next_ready(lambda ticket: ticket.reply is not None)
        if ticket is None:
            return
        self.schedule.remove(ticket)
        self.delivered.append(ticket.position)
        if slot := ticket.slot:
            assert slot.memory.content == ticket.number
            if self.pool.may_lease(slot, ticket.reply[1]):
                slot.memory.leases += views
                self.views += [(slot.memory, ticket.number)] * views
            self.rings[ticket.worker].release(slot)
        self.refill()

    @rule(size=st.sampled_from([MB // 8, 2 * MB]), views=st.integers(0, 1))
    def run_a_while(self, size, views):
        for step in range(12):
            self.reply(step, size)
            self.deliver(views)

    @precondition(lambda self: self.views)
    @rule(data=st.data(), count=st.integers(1, 12))
    def drop_views(self, data, count):
        start = data.draw(st.integers(0, len(self.views) - 1))
        for memory, _ in self.views[start : start + count]:
            memory.leases -= 1
        del self.views[start : start + count]

    @rule()
    def fork(self):
        self.childs_views += self.views
        for memory, _ in self.views:
            memory.exposed = True

    @rule(worker=st.integers(0, 2), inherit=st.booleans())
    def restart(self, worker, inherit):
        worker %= len(self.rings)
        ring = self.rings[worker]
        while self.sent[worker]:
            ticket = self.sent[worker].pop()
            self.pool.cancel(ring, ticket.grant)
            self.queue.appendleft(ticket)
        self.mapped[worker] = set(ring.hand_over(inherit=inherit))
        self.refill()

    @rule()
    def abandon_epoch(self):
        for ring in self.rings:
            self.pool.return_ring(ring)
        self.hire()

    @invariant()
    def no_held_slot_is_written(self):
        assert all(memory.content == task for memory, task in self.views + self.childs_views)

    @invariant()
    def no_slot_is_lost(self):
        busy = [t.grant.slot for sent in self.sent for t in sent if t.grant.slot]
        ready = [ticket.slot for ticket in self.schedule.pending if ticket.slot]
        free = [slot for ring in self.pool.rings for slot in ring.free]
        places = {State.ASSIGNED: busy, State.READY: ready, State.FREE: free}
        places[State.LEASED] = self.pool.held()
        for state, slots in places.items():
            expected = [slot.id for slot in self.created if slot.state is state]
            assert sorted(slot.id for slot in slots) == sorted(expected)

    @invariant()
    def the_budget_holds(self):
        for ring in self.pool.rings:
            self.pool.settle(ring)
        live = sum(slot.size for slot in self.created if slot.state is not State.RETIRED)
        promised = sum(ticket.grant.allowance for sent in self.sent for ticket in sent)
        assert self.pool.bytes == live
        assert live + promised <= self.pool.budget

    @invariant()
    def work_goes_on_and_every_task_comes_once(self):
        assert any(self.sent) or all(ticket.reply for ticket in self.schedule.pending)
        pending = [ticket.position for ticket in self.schedule.pending]
        order = self.delivered + pending
        assert (order if self.schedule.in_order else sorted(order)) == list(range(self.drawn))
        if self.schedule.in_order:
            assert all(t.worker == t.position % len(self.rings) for t in self.schedule.pending)

    def teardown(self):
        for memory, _ in self.views:
            memory.leases -= 1
        for ring in self.rings:
            self.pool.return_ring(ring)
        self.pool.drop_spare_rings()
        assert (self.pool.bytes, self.pool.reserved) == (0, 0)


TestLoading = Loading.TestCase
TestLoading.settings = settings(max_examples=200, stateful_step_count=50)
