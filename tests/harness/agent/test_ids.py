"""Random ids."""

import string

from harness.agent.ids import random_id


def test_an_id_has_any_letter_or_digit_in_each_of_its_16_places():
    ids = {random_id() for _ in range(3000)}
    assert len(ids) == 3000
    places = [set(characters) for characters in zip(*ids, strict=True)]
    assert places == [set(string.ascii_letters + string.digits)] * 16
