from contextlib import suppress

import pytest

import forecaster
from tests.helpers import make_weekly_series


@pytest.mark.draws
@pytest.mark.parametrize("is_killed", [False, True])
def test_png_files_are_written_with_a_live_or_killed_render_process(is_killed, monkeypatch):
    from forecaster.reporting.charts import render_process

    monkeypatch.setattr(render_process, "_render_process", None)
    render_process.start_render_process()
    with render_process._render_process as process:
        if is_killed:
            process.kill()
        else:
            monkeypatch.setattr(render_process, "_write_png_files", None)
        run = forecaster.train({"target": "y", "model": "naive"}, make_weekly_series())
        assert run.get_plot_path("forecast").read_bytes().startswith(b"\x89PNG")
        with suppress(BrokenPipeError):
            process.stdin.close()
