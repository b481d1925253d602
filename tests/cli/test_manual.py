"""Every command in the manual's page works."""

import re
import shlex

from tests.helpers import ROOT


def test_the_examples_run_in_order(eltwise):
    page = (ROOT / "docs" / "command-line.md").read_text(encoding="utf-8")
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
    lines = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).splitlines()
    assert len(lines) > 10
    for line in lines:
        program, *words = shlex.split(line, comments=True)
        assert program == "eltwise"
        assert eltwise(shlex.join(words))
