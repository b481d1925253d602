"""Keeps Dynamo from compiling eltwise's own Python when it falls back to running it."""

from typing import Any

import torch

from eltwise.hosts.pytorch.recorded import RecordedFunction
from eltwise.hosts.pytorch.transformable import TransformableFunction
from eltwise.op import Op


def keep_dynamo_out() -> None:
    frames: Any = torch._C._dynamo.eval_frame
    never = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
    for entry in (
        Op.__call__,
        Op.backward,
        RecordedFunction.backward,
        TransformableFunction.backward,
    ):
        frames.set_code_exec_strategy(entry.__code__, never)
