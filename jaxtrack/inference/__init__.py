"""Running models on videos and streams.

Calls go down and values come back:

    Tracker -> run_job -> TrackingPass -> ChunkRunner -> SlotTable -> scan
    Stream  --------------------------->  ChunkRunner -> SlotTable -> scan

`request` validates the input, `schedule` plans the passes, and `merge` combines their results, all without
state. `tracking` and `flow` hold the two sinks of `run_job`.
"""
