"""Figures. Each plotting function draws on the given Matplotlib figure, and sets its size."""

from agents.plots.episode import episode
from agents.plots.gait import gait, oscillators
from agents.plots.learning import learning_curve
from agents.plots.network import network
from agents.plots.realaigym import realaigym
from agents.plots.studies import STUDY_FIGURES
from agents.plots.style import create_figure, render_html, render_png, save_figure
from agents.plots.sweep import sweep

__all__ = [
    "STUDY_FIGURES",
    "create_figure",
    "episode",
    "gait",
    "learning_curve",
    "network",
    "oscillators",
    "realaigym",
    "render_html",
    "render_png",
    "save_figure",
    "sweep",
]
