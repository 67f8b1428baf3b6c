"""The life of a call. `call`, `acall`, `resume` and the adapters all come through here."""

from lusser.pipeline.concluding import conclude
from lusser.pipeline.performing import begin_unguarded, perform, refuse, screen

__all__ = ["begin_unguarded", "conclude", "perform", "refuse", "screen"]
