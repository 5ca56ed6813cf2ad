"""How to make vLLM use Marlin."""

SWITCHES = {"marlin": "vLLM: --linear-backend marlin"}
