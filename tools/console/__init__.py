"""The operator's page, and the small server between it and the control socket."""
