"""Keras callbacks for agents. Keras's own work too."""

from tfrl.callbacks.backup import Backup
from tfrl.callbacks.best import ExportBest
from tfrl.callbacks.stopping import StopAtReturn

__all__ = ["Backup", "ExportBest", "StopAtReturn"]
