"""Classes that take too long to make for every run. No program changes them."""

import dataclasses
import enum
from typing import NamedTuple


class Pair(NamedTuple):
    left: object
    right: object


@dataclasses.dataclass
class Record:
    n: int = 0
    xs: list = dataclasses.field(default_factory=lambda: [1, 2])


class Level(enum.Enum):
    LOW = 0
    HIGH = 1


SHARED_CLASSES = {cls.__name__: cls for cls in (Pair, Record, Level)}
