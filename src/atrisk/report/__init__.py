"""Plots and HTML reports of any result, from the content that the result itself describes."""

from atrisk.report.page import write_report
from atrisk.report.plots import plot

__all__ = ["plot", "write_report"]
