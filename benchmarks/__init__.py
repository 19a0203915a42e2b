"""How a run happens: model contract, registry, feature loader, trainer, sweep and commands."""

import os

# PyTorch reads this before its first allocation. Huge pages spare large CPU tensors most of their
# page faults.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
