"""How a run happens: model contract, registry, feature loader, trainer, sweep and commands."""

import os

# PyTorch reads this before its first allocation. Huge pages spare large CPU tensors most of their
# page faults.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
# The data is patients' data: no library may report on its use.
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
