"""The plain schedule, which is the baseline that other schedules are measured against."""

from opsched.auto.devices.placement import plain_offload
from opsched.auto.writer import Writer
from opsched.schedule.state import Schedule


def plain_schedule(schedule: Schedule, line: str) -> Schedule:
    """Takes a block that has no step on its stages, and gives it at least one."""
    if schedule.device.is_accelerator:
        schedule = plain_offload(schedule, line).schedule
    writer = Writer(schedule, line)
    if schedule.is_automatic:
        writer.apply("compute_root", schedule.stages[-1].id)
    return writer.schedule
