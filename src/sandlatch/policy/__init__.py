"""From policy updates to leases, and from leases to containment."""
