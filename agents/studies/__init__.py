"""Studies, which compare methods over several seeds: execution, storage and statistics."""

from agents.studies.comparison import compare
from agents.studies.study import Study

__all__ = ["Study", "compare"]
