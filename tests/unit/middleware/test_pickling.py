"""How the executor packs a call."""

import pickle

from hypothesis import given
from hypothesis import strategies as st

from nican_clients.futures import pickling

LARGE = [b"a" * 10**5, "b" * 10**5]
values = st.recursive(
    st.integers() | st.sampled_from(LARGE),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text(), inner),
    max_leaves=6,
)


@given(st.lists(values, max_size=3).map(tuple), st.dictionaries(st.text(), values, max_size=2))
def test_any_arguments_come_back_whole(args, kwargs):
    packer = pickling.Packer({})
    packed, pieces = packer.call(packer.function(abs), args, kwargs)
    pickling.held_pieces.update((piece.key, piece.data) for piece in pieces)
    try:
        assert pickle.loads(packed.arguments) == (args, kwargs)
    finally:
        pickling.held_pieces.clear()


def test_a_shared_argument_is_held_once_and_only_while_a_call_needs_it():
    packer = pickling.Packer({})
    function = packer.function(abs)
    calls = [packer.call(function, ((LARGE[0], number),), {}) for number in range(3)]
    assert all(len(packed.arguments) < 300 for packed, _ in calls)
    [key] = {pieces[1].key for _, pieces in calls}
    assert len({id(pieces[1]) for _, pieces in calls}) == 1
    del calls
    assert not packer.is_in_use(key)
