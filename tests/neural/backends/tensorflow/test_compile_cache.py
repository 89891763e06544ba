import os
import subprocess
from pathlib import Path

import pytest

from tests.helpers import CLI_COMMAND, TINY_MLP_SETTINGS, make_weekly_series, write_config


@pytest.mark.slow
def test_compile_cache_is_reused_and_corrupt_entries_are_rewritten(monkeypatch):
    monkeypatch.setenv("FORECASTER_CACHE", str(Path("cache").absolute()))

    def train_and_list_inodes(data, *arguments):
        subprocess.run(
            [*CLI_COMMAND, "train", write_config(data, **TINY_MLP_SETTINGS), *arguments],
            capture_output=True,
            check=True,
        )
        return {entry: entry.stat().st_ino for entry in Path("cache/xla").iterdir()}

    original_inodes = train_and_list_inodes(make_weekly_series())
    assert len(original_inodes) == 2  # Training and validation.
    assert (
        train_and_list_inodes(
            make_weekly_series(300, seed=1), "--set", "training.learning_rate=0.01", "--set", "seed=1"
        )
        == original_inodes
    )
    for entry in original_inodes:
        content = entry.read_bytes()
        entry.write_bytes(content[:2000] + bytes(500) + content[2500:])
    rewritten_inodes = train_and_list_inodes(make_weekly_series())
    assert all(rewritten_inodes[entry] != inode for entry, inode in original_inodes.items())


def test_compile_cache_evicts_the_oldest_entries(monkeypatch):
    from forecaster.neural.backends.tensorflow import compile_cache

    monkeypatch.setenv("FORECASTER_CACHE", "cache")
    monkeypatch.setattr(compile_cache, "MAX_BYTES", 25)
    Path("cache/xla").mkdir(parents=True)
    for age, name in enumerate("abc"):
        Path(f"cache/xla/{name}.zip").write_bytes(bytes(10))
        os.utime(f"cache/xla/{name}.zip", (100 - age, 100 - age))
    compile_cache._evict_oldest_entries()
    assert sorted(os.listdir("cache/xla")) == ["a.zip", "b.zip"]
