"""Posteriors over weights, for TASAR, BA and BEAT."""
