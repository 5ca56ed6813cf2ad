"""Runs real kernels on a trace's shapes: two paths in a replay, and every candidate in a race.

Only a worker process imports torch. This module imports nothing, since every audit reads `evidence`.
"""
