"""What the results mean: the evaluator, statistics, tables, figures and the HTML report."""
