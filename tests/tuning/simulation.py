"""Workers that train nothing, with a clock that moves only while they are waited for."""

import contextlib
import math
import pickle
import time
from concurrent import futures
from types import SimpleNamespace

from tfrl.tuning import processes, search, tuner


class Workers:
    """Stands in for the trials' processes.

    Attributes:
        curve: From a trial's settings and seed to its halfway and final scores, or to None for a crash.
        killed_at: The time at which the search is interrupted.
        jobs: The keywords of each trial that was started, with its `task`.
    """

    def __init__(self, monkeypatch, curve=lambda settings, seed: (0, len(settings))):
        self.curve, self.killed_at, self.now, self.jobs, self._due = curve, math.inf, 0.0, [], {}
        clock = SimpleNamespace(monotonic=lambda: self.now, strftime=time.strftime, gmtime=time.gmtime)
        monkeypatch.setattr(search, "time", clock)
        monkeypatch.setattr(tuner, "time", clock)
        monkeypatch.setattr(search, "futures", SimpleNamespace(**vars(futures) | {"wait": self._wait}))
        monkeypatch.setattr(processes, "opened", lambda count: contextlib.nullcontext((self._submit, count or 2)))

    def _submit(self, function, timeout):
        call, future = pickle.loads(function), futures.Future()
        self.jobs.append(job := SimpleNamespace(task=call.func.__self__, **call.keywords))
        seconds, figures = 5, {"error": "It crashed."}
        if scores := self.curve(job.settings, job.seed):
            seconds = job.seconds / (2 if scores[0] < job.bar else 1)
            figures = {"steps": int(1000 * seconds), "halfway_score": scores[0]}
            figures |= {} if scores[0] < job.bar else {"score": scores[1], "episode_length": 1}
        future.set_result(figures)
        self._due[future] = self.now + seconds
        return future

    def _wait(self, running, timeout, when):
        self.now = min(self.now + timeout, *map(self._due.get, running))
        if self.now > self.killed_at:
            self.killed_at = math.inf
            raise KeyboardInterrupt
        return {each for each in running if self._due[each] <= self.now}, None
