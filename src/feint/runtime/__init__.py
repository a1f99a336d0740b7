"""Devices, precision, the allocator and random numbers."""
