"""Which samples each rank gets, in what order."""

from .schedules import GlobalSchedule, Job, ListedSchedule, Schedule, WindowedSchedule

__all__ = ["GlobalSchedule", "Job", "ListedSchedule", "Schedule", "WindowedSchedule"]
