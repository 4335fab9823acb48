"""Labels that last from frame to frame, so that only what is new or changed is encoded."""
