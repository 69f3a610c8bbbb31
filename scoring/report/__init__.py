"""The night's figures for people: a page, and a few lines for the terminal."""

from scoring.report.page import render
from scoring.report.text import comparison, summary

__all__ = ["comparison", "render", "summary"]
