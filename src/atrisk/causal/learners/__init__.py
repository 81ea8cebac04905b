"""scikit-learn estimators and super learners as regression models, with cross-fitting."""
