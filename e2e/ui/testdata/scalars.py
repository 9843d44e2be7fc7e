"""Prints one tag's steps and values as JSON, with TensorBoard's own reader and nothing purged."""

import json
import sys

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

events = EventAccumulator(sys.argv[1], purge_orphaned_data=False).Reload()
print(json.dumps([[scalar.step, scalar.value] for scalar in events.Scalars(sys.argv[2])]))
