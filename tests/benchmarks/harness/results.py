import pandas as pd
import torch
from safetensors.torch import load_file


def assert_same_run(first, second):
    for name in ("predictions.csv", "validation.csv"):
        assert (first / name).read_bytes() == (second / name).read_bytes()
    for name in ("model.safetensors", "outputs.safetensors"):
        torch.testing.assert_close(
            load_file(first / name), load_file(second / name), rtol=0, atol=0
        )
    histories = (pd.read_csv(f / "history.csv").drop(columns="seconds") for f in (first, second))
    pd.testing.assert_frame_equal(*histories)


def rotate_labels(table, split):
    """Give each slide of the split its neighbour's labels."""
    frame = pd.read_csv(table, dtype=str)
    rows, labels = frame.index[frame["split"] == split], ["coarse_label", "fine_label"]
    frame.loc[rows, labels] = frame.loc[[*rows[1:], rows[0]], labels].to_numpy()
    frame.to_csv(table, index=False)
