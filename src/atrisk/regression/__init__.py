"""The parts that all regression models share: options, the result, its plots and comparisons."""
