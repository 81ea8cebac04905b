"""The Fine-Gray proportional subdistribution hazards model for competing risks."""
