"""Every engine, by name."""

from auditor import libraries
from auditor.libraries.engines import Engine, Tables
from auditor.replay.pytorch import Function, PyTorch
from auditor.replay.twins import Twins

PYTORCH, FUNCTION, TWINS = PyTorch(), Function(), Twins()
REAL: tuple[Engine, ...] = (PYTORCH, *(each for module in libraries.parts("engine") for each in module.ENGINES))
ENGINES = {engine.name: engine for engine in (*REAL, FUNCTION, TWINS)}
# How a user changes to an engine's stock choice, and how its tuning tables are written.
SWITCHES: dict[str, str] = {
    name: how for module in libraries.parts("fixes") for name, how in getattr(module, "SWITCHES", {}).items()
}
TABLES: dict[str, Tables] = {
    name: tables for module in libraries.parts("fixes") for name, tables in getattr(module, "TABLES", {}).items()
}
