"""Helpers that are particular to no part: files, threads, progress, formatting and hashing."""
