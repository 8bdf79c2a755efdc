import collections
import dataclasses

from shmloader import _tree

Named = collections.namedtuple("Named", "image label")


@dataclasses.dataclass(frozen=True)
class Record:
    field: object


class Slotted:
    __slots__ = ("__hidden", "unset")

    def __init__(self):
        self.__hidden = 1


class Mixed(Slotted):
    def __getstate__(self):
        raise AssertionError


def nest(a, b, c, d):
    return collections.OrderedDict(x=Named(a, [b, (Record(c),)]), y=collections.UserDict(z=d))


def test_mapping_keeps_each_container_and_leaves_the_original_alone():
    tree = nest(1, 2, 3, "text")
    assert repr(_tree.map_leaves(lambda leaf: leaf * 2, tree)) == repr(nest(2, 4, 6, "texttext"))
    assert tree == nest(1, 2, 3, "text")
    assert _tree.leaves(tree) == [1, 2, 3, "text"]


def test_a_container_can_be_a_leaf():
    assert _tree.map_leaves(len, [Named(1, 2)], lambda value: type(value) is Named) == [2]


def test_steps_read_as_python():
    assert list(_tree.parts({"a": 1})) == [("['a']", 1)]
    assert list(_tree.parts(Named(1, 2))) == [(".image", 1), (".label", 2)]
    assert list(_tree.parts(Record(1))) == [(".field", 1)]
    assert list(_tree.keys(range(5, 7))) == [("[0]", 0), ("[1]", 1)]
    for atom in "text", b"bytes", 1, None, Record:
        assert not [*_tree.parts(atom), *_tree.keys(atom)]


def test_attributes_are_read_from_dict_and_slots():
    mixed = Mixed()
    mixed.plain = 2
    assert _tree.attributes(mixed) == {"plain": 2, "_Slotted__hidden": 1}
