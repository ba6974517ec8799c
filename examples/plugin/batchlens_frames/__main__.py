"""Write twenty frames to the path that is given. Number 7 has a short answer."""

import sys
from pathlib import Path

import numpy as np

from batchlens_frames.format import FRAME, MAGIC

frames = np.zeros(20, FRAME)
frames["ids"] = np.random.default_rng(0).integers(1000, 30_000, frames["ids"].shape)
frames["prompt"], frames["length"] = 10, 20 + np.arange(20)
frames["length"][7] = 12
Path(sys.argv[1]).write_bytes(MAGIC[0] + frames.tobytes())
