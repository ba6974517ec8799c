"""The files in `verl/` were written by verl's `DataProto.save_to_disk`, with tensordict 0.10.

`numpy.pkl` had VERL_DATAPROTO_SERIALIZATION_METHOD=numpy, and `batch.pt` is its TensorDict alone.
`jagged.pt` is a consolidated TensorDict with a nested tensor and an inner TensorDict.
"""

import pickle
from pathlib import Path

import pytest

import batchlens
from batchlens.core.errors import BatchlensError
from tests.support.data import plain

FILES = Path(__file__).with_name("verl")
TENSORS = {
    "prompts": ("int64", [[0, 11, 12], [0, 11, 12], [13, 14, 15], [13, 14, 15]]),
    "responses": ("int64", [[21, 2, 0], [22, 23, 2], [24, 25, 26], [2, 0, 0]]),
    "token_level_scores": ("float32", [[0, 1, 0], [0, 0, 0], [0, 0, 0.5], [0.25, 0, 0]]),
    "old_log_probs": ("bfloat16", [[-0.5, -0.5, 0], [-0.5] * 3, [-0.5] * 3, [-0.5, 0, 0]]),
    "is_last": ("bool", [False, True, False, True]),
}


@pytest.mark.parametrize("name", ["tensordict-0.10.0.pkl", "numpy.pkl", "batch.pt"])
def test_verl_s_own_files_open_as_a_batch(name):
    rows = list(batchlens.open(FILES / name))
    for field, (dtype, values) in TENSORS.items():
        assert {row[field].dtype.name for row in rows} == {dtype}
        assert [row[field].tolist() for row in rows] == values
    if name != "batch.pt":
        assert [row["uid"] for row in rows] == list("aabb")
        assert [row["reward_model.ground_truth"] for row in rows] == list("7799")
        # It has an entry for each row, and is still about the whole batch.
        assert plain(rows[0]["meta_info.global_token_num"]) == [4, 5, 6, 4]


def test_rows_of_different_lengths_and_inner_columns():
    rows = [plain(dict(row)) for row in batchlens.open(FILES / "jagged.pt")]
    assert rows == [
        {"input_ids": [11, 12, 21], "info": {"turns": 1}},
        {"input_ids": [13, 2], "info": {"turns": 2}},
    ]


class _MakesFolder:
    def __reduce__(self):
        return Path.mkdir, (Path("ran"),)


class DataProto:
    def __getstate__(self):
        return pickle.dumps(_MakesFolder()), {}, {}


def test_code_in_the_inner_pickle_is_not_run():
    Path("proto.pkl").write_bytes(pickle.dumps(DataProto()))
    with pytest.raises(BatchlensError, match="not a TensorDict"):
        batchlens.open("proto.pkl")
    assert not Path("ran").exists()
