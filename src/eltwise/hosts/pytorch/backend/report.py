"""What the backend fused, what it left to eager, and why."""

import os
import re
from collections import Counter
from typing import NamedTuple, Self

from torch.fx import Node

_FRAME = re.compile(r'File "(.*)", line (\d+)')
_open_reports: list["FusionReport"] = []


class Fused(NamedTuple):
    operations: tuple[str, ...]
    shape: tuple[int, ...]  # of the result, in the call that was compiled
    bytes_freed: int  # of those that eager saves for backward
    source: str  # the file and line of the last operation


class Left(NamedTuple):
    operation: str
    reason: str
    source: str


class FusionReport:
    """Collects the backend's decisions on the graphs that are compiled inside a `with` block.

    Compiling happens in a model's first call, and again only when a guard fails.
    """

    def __init__(self) -> None:
        self.fused: list[Fused] = []
        self.left: list[Left] = []

    def __enter__(self) -> Self:
        _open_reports.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        _open_reports.remove(self)

    def __str__(self) -> str:
        if not self.fused and not self.left:
            return "Nothing was compiled. Make the model's first call inside the `with` block."
        freed = sum(item.bytes_freed for item in self.fused)
        lines = [f"Fused regions: {len(self.fused)}, saving {freed:,} bytes less for backward"]
        for (source, names), count in Counter((x.source, x.operations) for x in self.fused).items():
            lines.append(f"  {count} x {source}: {' '.join(names)}")
        lines.append(f"Operations left to eager: {len(self.left)}")
        for reason in dict.fromkeys(item.reason for item in self.left):
            counts = Counter(item.operation for item in self.left if item.reason == reason)
            listed = ", ".join(f"{count} x {name}" for name, count in counts.most_common())
            lines.append(f"  {reason}: {listed}")
        return "\n".join(lines)


def publish(decision: Fused | Left) -> None:
    for report in _open_reports:
        if isinstance(decision, Fused):
            report.fused.append(decision)
        else:
            report.left.append(decision)


def source_of(node: Node) -> str:
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    return f"{os.path.basename(frames[-1][0])}:{frames[-1][1]}" if frames else ""
