"""Feature files as other tools write them."""

import h5py
import numpy as np
import safetensors.numpy
import torch

SUFFIXES = (".pt", ".h5", ".npy", ".npz", ".safetensors")


def random_bag(patches=5, width=6, seed=0):
    """float32 values that float16 holds exactly."""
    values = np.random.default_rng(seed).normal(size=(patches, width))
    return values.astype(np.float16).astype(np.float32)


def write(path, values, key="features", **others):
    """`values` in the format of the path's suffix, with `others` as further named arrays."""
    path.parent.mkdir(parents=True, exist_ok=True)
    arrays = {key: values, **others}
    match path.suffix:
        case ".pt":
            tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
            torch.save(tensors if others else tensors[key], path)
        case ".h5":
            with h5py.File(path, "w") as file:
                file.update(arrays)
        case ".npy":
            np.save(path, values)
        case ".npz":
            np.savez_compressed(path, **arrays)
        case ".safetensors":
            safetensors.numpy.save_file(arrays, path)
    return path


def annotate(path, node="/", **attributes):
    with h5py.File(path, "a") as file:
        file[node].attrs.update(attributes)
    return path
