"""The problem: budgets, criteria, domains and data sets."""
