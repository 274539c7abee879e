"""Which samples each rank gets, in what order."""

from .schedules import GlobalSchedule, Job, Schedule, WindowedSchedule

__all__ = ["GlobalSchedule", "Job", "Schedule", "WindowedSchedule"]
