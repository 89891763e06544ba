"""Writes a run's losses as TensorBoard events."""

import time
import weakref
from functools import cached_property
from typing import Any

from forecaster.models.base import EpochRecord
from forecaster.runs.run import Run


class TensorBoardWriter:
    def __init__(self, run: Run) -> None:
        self.run = run

    @cached_property
    def _writer(self) -> Any:
        """An unbuffered writer. The library's `SummaryWriter` queues events, which prevents live monitoring."""
        from tensorboardX.event_file_writer import EventsWriter

        self.run.tensorboard_path.mkdir(exist_ok=True)
        writer = EventsWriter(str(self.run.tensorboard_path / "events"))
        weakref.finalize(self, writer.close)
        return writer

    def write_epoch(self, member: str, epoch: EpochRecord) -> None:
        from tensorboardX.proto.event_pb2 import Event

        names = [name for name in ("loss", "val_loss", "learning_rate") if epoch[name] is not None]
        values = [{"tag": f"{member or 'model'}/{name}", "simple_value": epoch[name]} for name in names]
        self._writer.write_event(Event(wall_time=time.time(), step=epoch["epoch"], summary={"value": values}))
        self._writer.flush()
