"""One policy search, from its arguments to its `Run`. Start reading at `driver.run_search`."""

from agents.training.driver import search
from agents.training.run import Run

__all__ = ["Run", "search"]
