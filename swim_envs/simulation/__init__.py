"""Simulates any task: one step (`transition`), its memory (`layout`) and its kernel (`batch`)."""
