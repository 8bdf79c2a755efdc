"""Iterable datasets whose states say less than they should, to be stacked on one another."""

import random

import shmloader

LENGTH = 400
REFUSALS = "cannot resume exactly", "is not restarted", "began where an earlier one was resumed"


def share(first):
    return list(shmloader.shard(range(first, first + LENGTH)))


class Stateless:
    def __init__(self, first=0):
        self.first = first

    def __iter__(self):
        return iter(share(self.first))


class Whole(Stateless):
    """Its state says everything, the epoch's order included."""

    position = epoch = 0

    def __iter__(self):
        order = share(self.first)
        random.Random(self.epoch).shuffle(order)
        while self.position < len(order):
            self.position += 1
            yield order[self.position - 1]
        self.position, self.epoch = 0, self.epoch + 1

    def state_dict(self):
        return {"position": self.position, "epoch": self.epoch}

    def load_state_dict(self, state):
        self.position, self.epoch = state["position"], state["epoch"]


class SetsItselfUp(Stateless):
    def __iter__(self):
        self.reader = {"items": share(self.first), "position": 0}
        return self

    def __next__(self):
        reader = self.reader
        if reader["position"] == len(reader["items"]):
            raise StopIteration
        reader["position"] += 1
        return reader["items"][reader["position"] - 1]

    def state_dict(self):
        return self.reader["position"]

    def load_state_dict(self, state):
        self.reader["position"] = state


class Skips(Stateless):
    """A loaded position applies to the next pass."""

    start = position = 0

    def order(self):
        return share(self.first)

    def __iter__(self):
        self.position, self.start = self.start, 0
        for item in self.order()[self.position :]:
            self.position += 1
            yield item

    def state_dict(self):
        return self.position

    def load_state_dict(self, state):
        self.position = self.start = state


class KeepsSkipping(Skips):
    """And here to every later one too."""

    def __iter__(self):
        start = self.start
        for item in super().__iter__():
            self.start = start
            yield item


class CountsEpochs(Skips):
    epoch = 0

    def order(self):
        self.epoch += 1
        return random.Random(self.epoch).sample(super().order(), len(super().order()))


class ShufflesGlobally(Skips):
    def order(self):
        return random.sample(super().order(), len(super().order()))


class SeedsItself(Skips):
    def order(self):
        return random.SystemRandom().sample(super().order(), len(super().order()))


class Wrapper:
    """Its state is its sources', if they have any."""

    def __init__(self, *sources):
        self.sources = sources
        if not hasattr(sources[0], "state_dict") or sources[0].state_dict is None:
            self.state_dict = None

    def __iter__(self):
        yield from self.sources[0]

    def state_dict(self):
        return [source.state_dict() for source in self.sources]

    def load_state_dict(self, states):
        for source, state in zip(self.sources, states, strict=True):
            source.load_state_dict(state)


class Augments(Wrapper):
    def __iter__(self):
        return (item + random.random() / 2 for item in self.sources[0])


class ShuffleBuffer(Wrapper):
    def __iter__(self):
        chance, buffer = random.Random(1), []
        for item in self.sources[0]:
            buffer.append(item)
            if len(buffer) > 5:
                yield buffer.pop(chance.randrange(len(buffer)))
        yield from buffer


class Packer(Wrapper):
    """Cuts documents of varying length into rows, and keeps the rest even for the next epoch."""

    def __init__(self, source):
        super().__init__(source)
        self.rest = []

    def __iter__(self):
        for item in self.sources[0]:
            self.rest += [item] * (1 + int(item) % 4)
            while len(self.rest) >= 3:
                row, self.rest = self.rest[:3], self.rest[3:]
                yield sum(row)


class HoldsRareOnesBack(Wrapper):
    """As bucketing by length does. No batch near a checkpoint need show what it holds."""

    def __iter__(self):
        rare = []
        for item in self.sources[0]:
            if int(item) % 97 < 2:
                rare.append(item)
            else:
                yield item
        yield from rare


class Mixer(Wrapper):
    def __iter__(self):
        chance, open_ones = random.Random(2), [iter(source) for source in self.sources]
        while open_ones:
            chosen = chance.choice(open_ones)
            if (item := next(chosen, None)) is None:
                open_ones.remove(chosen)
            else:
                yield item


SOURCES = Stateless, Whole, SetsItselfUp, Skips, KeepsSkipping, CountsEpochs, ShufflesGlobally
WRAPPERS = Wrapper, Augments, ShuffleBuffer, Packer, HoldsRareOnesBack, Mixer


def stacked(source, wrappers):
    dataset = source()
    for level, wrapper in enumerate(wrappers, 1):
        dataset = Mixer(dataset, source(1000 * level)) if wrapper is Mixer else wrapper(dataset)
    return dataset


def may_be_refused(source, wrappers, *, same_copy, shares_generator):
    """Whether the record of one pass can be too little to go on from. Else it must be exact."""
    keeps_something = source is KeepsSkipping or Packer in wrappers
    keeps_something |= source is CountsEpochs and Mixer in wrappers
    return (same_copy and keeps_something) or (shares_generator and Augments in wrappers)
