"""Presentation: tables, figures and the HTML report."""
