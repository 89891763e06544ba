import struct
from pathlib import Path

import pytest

import forecaster
from forecaster.jobs.progress import ProgressListener
from tests.helpers import make_weekly_series
from tests.neural.helpers import BASE_CONFIG

pytestmark = pytest.mark.usefixtures("without_report")


@pytest.mark.slow
def test_tensorboard_event_is_written_when_its_epoch_ends():
    from tensorboardX.proto.event_pb2 import Event

    class EventReader(ProgressListener):
        def on_epoch(self, scope, epoch, epoch_count):
            content = next(Path("runs").glob("*/tensorboard/events.*")).read_bytes()
            while content:
                (size,) = struct.unpack("<Q", content[:8])
                last_event, content = Event.FromString(content[12 : 12 + size]), content[16 + size :]
            events.append(
                (
                    last_event.step,
                    last_event.summary.value[0].tag,
                    pytest.approx(last_event.summary.value[0].simple_value),
                )
            )

    events = []
    run = forecaster.train(
        BASE_CONFIG | {"callbacks": {"tensorboard": True}}, make_weekly_series(), listener=EventReader()
    )
    assert [(epoch, "model/loss", loss) for epoch, loss in run.history[["epoch", "loss"]].to_numpy()] == events
