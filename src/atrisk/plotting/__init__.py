"""Drawing functions that the plots of several results share."""
