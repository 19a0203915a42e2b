"""TaxoMIL, its objectives and its ablation variants."""
