"""From the words of `firstsight ctl` to a request."""

import pytest

from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.link.control_messages import Browse, Update
from firstsight.tools.cli.service import _request


@pytest.mark.parametrize(
    ("line", "due"),
    [
        ("update --again", Update(again=True)),
        ("update --again true", Update(again=True)),
        ("update --again false", Update()),
        ("update --again=false", Update()),
        ("update --again workstation", Update("workstation", True)),
        ("update workstation --again", Update("workstation", True)),
        ("browse --provisional --limit 3", Browse(provisional=True, limit=3)),
    ],
)
def test_a_boolean_field_is_also_a_flag(line, due):
    command, *words = line.split()
    assert _request(command, words) == due


def test_other_fields_need_a_value():
    with pytest.raises(FirstsightError, match="a value is missing"):
        _request("update", ["--source"])
