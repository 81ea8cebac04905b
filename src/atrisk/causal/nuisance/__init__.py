"""Selection and fitting of the treatment, censoring, covariate and outcome models."""
