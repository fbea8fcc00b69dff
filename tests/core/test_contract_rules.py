import json

from hypothesis import given, settings
from hypothesis import strategies as st

from reach_contracts import ids, limits
from reach_contracts.masking import MASK, masked
from reach_contracts.wire import decode_frame, frames

seeded = settings(derandomize=True, max_examples=100, deadline=None)


@seeded
@given(st.text(min_size=1, max_size=200), st.text(min_size=1, max_size=200))
def test_every_name_gets_a_callable_id_of_its_own(one, other):
    assert ids.parse_target(f"d/{ids.stable_name(one)}@1.0.0").version == "1.0.0"
    assert (ids.stable_name(one) == ids.stable_name(other)) == (one == other)


@seeded
@given(st.lists(st.integers(0, 150_000) | st.integers(0, 10), max_size=12), st.integers(1, 40))
def test_frames_keep_order_and_their_caps(sizes, repeats):
    envelopes = [{"n": n, "pad": "x" * size} for n, size in enumerate(sizes + [1] * 10 * repeats)]
    bodies = list(frames(json.dumps(envelope).encode() for envelope in envelopes))

    assert [envelope for body in bodies for envelope in decode_frame(body)] == envelopes
    assert all(len(body) <= limits.FRAME_BYTES + 1_000 for body in bodies)


def test_versions_sort_by_number_with_prereleases_first():
    ordered = ["1.2.0", "1.9.0", "1.10.0-2", "1.10.0-beta.2", "1.10.0-beta.10", "1.10.0", "2.0.0"]
    assert sorted(set(ordered), key=ids.version_order) == ordered


def test_masking_hides_secret_names_at_any_depth_and_nothing_else():
    value = {"max_tokens": 5, "author": "a", "list": [{"X-Api-Key": "k", "accessToken": "t", "iban": "i"}]}
    hidden = {"X-Api-Key": MASK, "accessToken": MASK, "iban": MASK}
    assert masked(value, ["iban"]) == {"max_tokens": 5, "author": "a", "list": [hidden]}
