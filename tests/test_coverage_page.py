"""docs/coverage.md says what the tables hold."""

import runpy
from pathlib import Path


def test_the_page_is_up_to_date():
    tool = runpy.run_path(str(Path(__file__).parent.parent / "tools" / "write_coverage.py"))
    assert tool["PAGE"].read_text() == tool["page"](), "run tools/write_coverage.py"
