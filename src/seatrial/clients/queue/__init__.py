"""The MLumina queue, through its three known routes, and through Ray where its tasks can be followed there."""
