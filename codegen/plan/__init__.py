"""From fused tasks to a plan for one target: their order, their schedules and their memory."""
