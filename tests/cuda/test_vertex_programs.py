"""Vertex programs, with their graphs on the device."""

import pytest
import random_vertex_programs


@pytest.mark.parametrize("seed", range(2))
def test_random_program(seed):
    random_vertex_programs.check(seed)
