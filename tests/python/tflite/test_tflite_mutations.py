"""A model with a wrong option, index, shape, type or scale compiles, or gets a plain error."""

import random

import pytest

import tencast
from helpers.tflite_mutations import mutate
from helpers.tflite_stateful_cases import CASES
from tencast._internal import interpret

MUTATIONS = 12


@pytest.mark.parametrize("name", CASES)
def test_a_damaged_case_runs_or_is_refused(name):
    data, draw = CASES[name].make()
    messages = []
    for seed in range(MUTATIONS):
        try:
            interpret(mutate(data, random.Random(f"{name} {seed}")), draw(0, 3))
        except tencast.Error as error:
            messages.append(str(error))
    assert messages
    assert not [message for message in messages if "internal error" in message]
